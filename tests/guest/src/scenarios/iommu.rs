// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Either backend behind a translating IOMMU, over NVIDIA's real code, which there maps nothing.

use crate::cuda::GpuBuffer;
use crate::harness::{setting, take_alarms};
use crate::log::Log;
use crate::pcie::{self, for_each_path, iommu_bytes};
use crate::placed::{Gpu, Region, SIZE};
use crate::sim::{self, BUS, GPU, MIB, PAGE};
use crate::verbs::{Mr, Nic};
use crate::{bytes, module, perftest};

/// Registers `gpu` by NVIDIA's own means: nvidia-peermem, or else CUDA's dma-buf.
pub fn register_without_rs_peermem(nic: &Nic, gpu: &GpuBuffer) -> Mr {
    module::unload_any().unwrap();
    if setting("BACKEND") == "dma-buf" {
        return nic.register_dma_buf(&gpu.export(), gpu.address, gpu.size);
    }
    module::load_control();
    nic.register(gpu.address, gpu.size).unwrap()
}

#[track_caller]
pub fn assert_loses_writes(nic: &Nic, gpu: &GpuBuffer, mr: &Mr) {
    let mut log = Log::from_now();
    let complaint = bytes::complaint(nic, gpu, mr, 0..100);
    assert!(complaint.ends_with("after an RDMA write"), "{complaint}");
    assert!(take_alarms(&mut log, "which is not GPU memory") > 0);
}

scenarios!(
    fn nvidias_own_route_loses_each_write_that_reaches_the_iommu() {
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        for_each_path(|reaches_iommu| {
            let mr = register_without_rs_peermem(&nic, &gpu);
            assert_eq!(iommu_bytes(), 0);
            match reaches_iommu {
                true => assert_loses_writes(&nic, &gpu, &mr),
                false => bytes::check(&nic, &gpu, &mr, &[0..100, MIB..MIB + 9]),
            }
        });
    }

    fn the_bytes_are_right_and_only_traffic_that_reaches_the_iommu_is_mapped() {
        std::env::set_var(super::preload::ROUTE, "module");
        let nic = Nic::open();
        module::with_each_kind_of_pin(|| {
            for_each_path(|reaches_iommu| {
                for run_pages in [0, 1, 3] {
                    sim::set(GPU, "run_pages", run_pages);
                    let (gpu, range) = (GpuBuffer::new(2 * MIB), PAGE + 4099..9 * PAGE - 77);
                    let mr = nic.register(gpu.address + range.start, range.end - range.start);
                    assert_eq!(iommu_bytes(), if reaches_iommu { 8 * PAGE } else { 0 });
                    bytes::check(&nic, &gpu, &mr.unwrap(), &[range]);
                    module::assert_idle();
                }
            });
        });
    }

    fn ib_write_bw_passes_by_each_path() {
        module::load();
        for_each_path(|_| perftest::run("ib_write_bw").unwrap());
    }

    fn a_contiguous_buffer_is_one_segment_behind_the_iommu() {
        pcie::send_traffic_to_the_iommu();
        let gpu = Gpu::new();
        module::with_each_kind_of_pin(|| {
            let regions = [(); 2].map(|()| Region::new(SIZE).unwrap());
            regions
                .iter()
                .for_each(|region| region.assert_is_current(&gpu));
            assert!(module::regions()
                .iter()
                .all(|it| it.number("segments") == 1));
        });
    }

    /// With so few address bits, the NIC's IOMMU domain is full a part of the way through.
    fn a_range_that_the_iommu_cannot_map_is_refused_with_its_cause() {
        pcie::send_traffic_to_the_iommu();
        sim::set(BUS, "dma_mask_bits", 25);
        sim::set(GPU, "run_pages", 16);
        let _gpu = Gpu::new();
        module::with_each_kind_of_pin(|| {
            assert_eq!(Region::new(SIZE).unwrap_err(), libc::ENOMEM);
            let [failure] = module::failures().try_into().unwrap();
            assert_eq!(
                (&failure["step"], &failure["cause"]),
                ("map", "dma-map-failed")
            );
        });
    }
);
