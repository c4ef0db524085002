// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A control for the rig's own check. It needs an IOMMU that does not translate, or else the DMA
//! would be stopped before it reached the GPU.

use crate::cuda::GpuBuffer;
use crate::harness::take_alarms;
use crate::log::Log;
use crate::module;
use crate::sim::{self, MIB, PAGE};
use std::fs::File;

scenarios!(
    fn the_rig_notices_dma_into_freed_gpu_memory() {
        let mut log = Log::from_now();
        module::load_persistent();
        let gpu = GpuBuffer::new(2 * MIB);
        let mut region = sim::offer(gpu.address, PAGE).unwrap();
        // This ends the pin, and keeps its addresses, as a faulty client would let a NIC do.
        region.file = File::open("/dev/sim_core").unwrap();
        region.write(0, b"in time");
        assert_eq!(take_alarms(&mut log, ""), 0);

        drop(gpu);
        region.write(0, b"too late");
        assert_eq!(take_alarms(&mut log, "DMA to freed GPU memory"), 1);
    }
);
