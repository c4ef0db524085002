// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Controls for the rig's own checks. They need an IOMMU that does not translate, or else the DMA
//! would be stopped before it reached the GPU.

use crate::cuda::GpuBuffer;
use crate::harness::take_alarms;
use crate::log::Log;
use crate::sim::{self, GPU, MIB, NIC, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module};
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

    /// Pages of 128 KiB over segments that are aligned to only 64 KiB.
    fn the_byte_check_notices_pages_that_are_larger_than_the_segments_allow() {
        module::load();
        sim::set(GPU, "run_pages", 1);
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        sim::set(NIC, "forced_page_size", 2 * PAGE);
        let mr = nic.register(gpu.address, gpu.size).unwrap();
        let complaint = bytes::complaint(&nic, &gpu, &mr, 8 * PAGE..10 * PAGE);
        assert!(complaint.starts_with("wrong byte at offset"), "{complaint}");
    }
);
