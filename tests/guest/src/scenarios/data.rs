// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bytes land where they should, whatever the shape of the range and of the memory.

use crate::cuda::GpuBuffer;
use crate::harness::setting;
use crate::sim::{self, GIB, GPU, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module};

/// Checks both ends of a range that is unaligned and over 4 GiB, and its crossing of each GiB.
fn check_huge_range() {
    let (nic, gpu) = (Nic::open(), GpuBuffer::new(4 * GIB + 64 * MIB));
    let (start, end) = (PAGE + 4099, gpu.size - PAGE - 77);
    let mr = nic.register(gpu.address + start, end - start).unwrap();

    let mut windows = vec![start..start + PAGE, end - PAGE..end];
    windows.extend((1..=4).map(|gib| gib * GIB - PAGE - 5..gib * GIB + 2 * PAGE + 5));
    bytes::check(&nic, &gpu, &mr, &windows);
}

scenarios!(
    fn unaligned_ranges_are_right_to_the_byte() {
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        let ranges = [
            3 * PAGE + 4097..MIB + 13,
            5 * PAGE + 9000..5 * PAGE + 9001,
            7 * PAGE - 1..7 * PAGE + 1,
            0..PAGE,
            gpu.size - 3..gpu.size,
        ];
        module::with_each_kind_of_pin(|| {
            for range in ranges.clone() {
                bytes::check_range(&nic, &gpu, range);
            }
        });
    }

    fn scattered_pages_are_right_to_the_byte() {
        let nic = Nic::open();
        for (run_pages, map_runs) in [(1, false), (3, true)] {
            sim::set(GPU, "run_pages", run_pages);
            sim::map_runs(map_runs);
            let (gpu, range) = (GpuBuffer::new(2 * MIB), PAGE + 123..12 * PAGE - 4567);
            module::with_each_kind_of_pin(|| bytes::check_range(&nic, &gpu, range.clone()));
        }
    }

    fn small_allocations_that_share_a_page_stay_apart() {
        module::load();
        let nic = Nic::open();
        let (first, second) = (GpuBuffer::new(1000), GpuBuffer::new(1000));
        let before = bytes::noise(1000);
        first.write(0, &before);
        bytes::check_range(&nic, &second, 0..1000);
        assert_eq!(first.read(0, 1000), before);
    }

    fn a_contiguous_range_over_4_gib_is_right_to_the_byte() {
        sim::map_runs(true);
        module::with_each_kind_of_pin(check_huge_range);
    }

    fn a_scattered_range_over_4_gib_is_right_to_the_byte() {
        sim::set(GPU, "run_pages", 7);
        module::with_each_kind_of_pin(check_huge_range);
    }

    fn adjacent_addresses_merge_into_segments_of_at_most_1_gib() {
        module::load_persistent();
        sim::map_runs(true);
        let gpu = GpuBuffer::new(4 * GIB + 64 * MIB);
        assert_eq!(sim::offer(gpu.address, GIB).unwrap().segments.len(), 1);

        let segments = sim::offer(gpu.address, gpu.size).unwrap().segments;
        let sizes: Vec<u64> = segments.iter().map(|segment| segment.size).collect();
        assert_eq!(sizes, [GIB, GIB, GIB, GIB, 64 * MIB]);
        assert!(segments
            .windows(2)
            .all(|pair| pair[0].address + pair[0].size == pair[1].address));
    }

    fn the_iommu_is_on_or_off_as_the_rig_says() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let address = sim::offer(gpu.address, PAGE).unwrap().segments[0].address;
        assert_eq!(
            address != sim::gpu_bar_address(),
            setting("IOMMU") == "translating"
        );
    }
);
