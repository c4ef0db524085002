// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who maps a pin behind a translating IOMMU, for the drivers and GPUs that only the double has.

use crate::cuda::GpuBuffer;
use crate::pcie::iommu_bytes;
use crate::placed::{Gpu, Region, SIZE};
use crate::sim::{self, GPU, MIB};
use crate::{bytes, module};

/// The mappings that the GPU driver holds for one sound region, and the bytes in the IOMMU.
fn mappings_of_a_region() -> (u64, u64) {
    let (gpu, region) = (Gpu::new(), Region::new(SIZE).unwrap());
    region.assert_is_current(&gpu);
    (sim::count(GPU, "mappings"), iommu_bytes())
}

scenarios!(
    fn what_the_driver_has_mapped_is_not_mapped_again() {
        sim::map_runs(true);
        module::load_persistent();
        assert_eq!(mappings_of_a_region(), (1, SIZE));
    }

    fn what_the_driver_leaves_unmapped_is_mapped_by_the_module() {
        sim::set(GPU, "skip_iommu", 1);
        module::with_each_kind_of_pin(|| assert_eq!(mappings_of_a_region(), (0, SIZE)));
    }

    fn a_coherent_gpus_memory_is_mapped_once_with_each_kind_of_pin() {
        sim::set(GPU, "coherent", 1);
        sim::set(sim::BUS, "gpu_is_in_ram", 1);
        sim::set(GPU, "run_pages", 3);
        module::with_each_kind_of_pin(|| {
            let gpu = GpuBuffer::new(2 * MIB);
            let region = Region::at(gpu.address, gpu.size).unwrap();
            let is_persistent = &module::regions()[0]["pin"] == "persistent";
            assert_eq!(sim::count(GPU, "mappings"), u64::from(is_persistent));
            assert_eq!(iommu_bytes(), gpu.size);
            bytes::check_with(
                &gpu,
                &[5..MIB / 4, gpu.size - 9..gpu.size],
                |offset, bytes| region.write(offset, bytes),
                |offset, len| region.read(offset, len),
            );
        });
    }
);
