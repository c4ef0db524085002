// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The preload library on a host where CUDA's own dma-buf is not mapped in the IOMMU.

use super::preload::{assert_says, routes_taken, LOG, ROUTE};
use crate::cuda::GpuBuffer;
use crate::harness::setting;
use crate::pcie::{self, for_each_path};
use crate::sim::MIB;
use crate::verbs::Nic;
use crate::{bytes, module, perftest, process};

/// Whether the library registers by CUDA's route, and whether by the module's.
fn route_of_a_sound_mr(gpu: &GpuBuffer) -> [bool; 2] {
    let before = routes_taken();
    bytes::check_range(&Nic::open(), gpu, 77..5000);
    [0, 1].map(|route| routes_taken()[route] > before[route])
}

scenarios!(
    fn the_library_takes_the_modules_route_where_cudas_would_lose_writes() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        for_each_path(|reaches_iommu| {
            assert_eq!(route_of_a_sound_mr(&gpu), [!reaches_iommu, reaches_iommu]);
            // Only root can read the ACS settings.
            let route = process::as_user(1000, || route_of_a_sound_mr(&gpu));
            assert_eq!(route, [false, true]);
        });
    }

    fn without_the_module_the_library_refuses_and_gives_the_cause_and_the_fix() {
        pcie::send_traffic_to_the_iommu();
        let complaint = perftest::run_with("ib_write_bw", &[LOG]).unwrap_err();
        let phrases = ["would lose every write", "iommu=pt", "load rs_peermem"];
        assert_says(&complaint, &phrases);

        module::load();
        let complaint = perftest::run_with("ib_write_bw", &[LOG, (ROUTE, "cuda")]).unwrap_err();
        assert_says(&complaint, &phrases[..2]);
    }

    fn without_the_module_a_user_who_cannot_see_the_path_gets_cudas_route_only_under_a_switch() {
        process::as_user(1000, || {
            let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
            let mr = nic.register(gpu.address, MIB);
            match &*setting("PCIE") {
                "switch" => bytes::check(&nic, &gpu, &mr.unwrap(), &[0..9, MIB - 9..MIB]),
                _ => assert_eq!(mr.unwrap_err(), libc::EFAULT),
            }
        });
    }
);
