// SPDX-License-Identifier: GPL-2.0 OR MIT

//! NVIDIA's real code from Linux 6.12 on, with the NIC behind a translating IOMMU.

use crate::cuda::GpuBuffer;
use crate::harness::take_alarms;
use crate::log::Log;
use crate::sim::{self, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module};

scenarios! {
    /// The same addresses work where the traffic turns round in a PCIe switch, which a client
    /// cannot see. So no client may refuse or remap them.
    fn both_clients_pass_on_bar_addresses_that_the_iommu_does_not_map() {
        let mut log = Log::from_now();
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        for load in [module::load_control, module::load] {
            module::unload_any().unwrap();
            load();
            let segments = sim::offer(gpu.address, PAGE).unwrap().segments;
            assert_eq!(segments[0].address, sim::gpu_bar_address());

            let mr = nic.register(gpu.address, gpu.size).unwrap();
            let complaint = bytes::complaint(&nic, &gpu, &mr, 0..100);
            assert!(complaint.starts_with("wrong byte"), "{complaint}");
            assert!(take_alarms(&mut log, "which is not GPU memory") > 0);
        }
        assert_eq!(module::text("failures"), "");
    }
}
