// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ranges that lie in several allocations.

use crate::doubles::core::Claim;
use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::doubles::kernel::{self, KILLED_AFTER};
use crate::doubles::pci::{bus, FIRST_IOVA};
use crate::runtime::Errno;
use crate::stats::{Failures, Regions, Stats};
use crate::support::{pin, pins, read, seeded, values, with_gpu_memory, Refusal};
use proptest::prelude::*;
use std::ops::Range;

const MIB: u64 = 1 << 20;
const START: u64 = 1 << 40;

/// Gives the GPU pieces of these sizes, side by side from [`START`].
fn lay_out(sizes: impl IntoIterator<Item = u64>) -> Vec<Range<u64>> {
    let mut end = START;
    let next = |size| {
        end += size;
        end - size..end
    };
    let pieces: Vec<_> = sizes.into_iter().map(next).collect();
    gpu::state(|state| state.allocations = pieces.clone());
    pieces
}

#[track_caller]
fn assert_refused(stats: &Stats, len: u64, errno: Errno, cause: &str) -> String {
    assert_eq!(pin(START, len).err(), Some(Refusal::Failed(errno)));
    assert_eq!((pins(), &*read(Regions(stats.clone()), 0)), (vec![], ""));
    let failures = read(Failures(stats.clone()), 0);
    assert_eq!(values(&failures, "cause").last(), Some(&cause));
    failures
}

/// Runs of equal pieces, in CUDA's sizes or in any that RM allows.
fn sizes() -> impl Strategy<Value = Vec<u64>> {
    let size = prop_oneof![
        3 => (1..40u64).prop_map(|granules| granules * 2 * MIB),
        1 => (1..100u64).prop_map(|pages| pages * PAGE_SIZE),
    ];
    let runs = prop::collection::vec((size, 1..6usize), 1..6);
    runs.prop_map(|runs| {
        runs.into_iter()
            .flat_map(|(size, count)| vec![size; count])
            .collect()
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn each_piece_gets_one_pin_and_the_segments_merge_across_the_joins(
        sizes in sizes(), skip in 0.0..1.0, keep in 0.0..1.0, revocable: bool, has_iommu: bool,
    ) {
        let _module = with_gpu_memory(0..0);
        bus(|bus| (bus.next_iova, bus.is_guest) = (has_iommu.then_some(FIRST_IOVA), true));
        let pieces = lay_out(sizes);
        let total = pieces.last().unwrap().end - START;
        let start = START + (total as f64 * skip / 2.0) as u64;
        let end = START + total - (total as f64 * keep / 3.0) as u64;

        let mut claim = Claim::acquire(revocable, start, end - start).unwrap();
        claim.get_pages().unwrap();
        let (first, last) = (start / PAGE_SIZE * PAGE_SIZE, end.next_multiple_of(PAGE_SIZE));
        let parts = pieces.iter().map(|piece| piece.start.max(first)..piece.end.min(last));
        prop_assert_eq!(pins(), parts.filter(|part| !part.is_empty()).collect::<Vec<_>>());

        let segments = claim.dma_map().unwrap();
        let lengths = segments.iter().map(|segment| u64::from(segment.len));
        prop_assert_eq!(lengths.sum::<u64>(), last - first);
        prop_assert!(segments.len() as u64 <= 1 + (last >> 30) - (first >> 30));
        prop_assert_eq!(segments[0].address == first, !has_iommu);
        drop(claim);
        prop_assert_eq!((pins(), bus(|bus| bus.mappings.len())), (vec![], 0));
    }
}

#[test]
fn a_hole_is_named_by_its_address() {
    let (stats, _module) = with_gpu_memory(0..0);
    let hole = lay_out([20 * MIB; 5])[3].start;
    gpu::state(|state| state.allocations.remove(3));
    let failures = assert_refused(&stats, 100 * MIB, Errno::EINVAL, "spans-allocations");
    assert!(
        failures.ends_with(&format!("(at {hole:#x})\n")),
        "{failures}"
    );
}

#[test]
fn a_piece_that_the_driver_refuses_gives_its_own_cause() {
    for (errno, cause) in [
        (Errno::EOPNOTSUPP, "pin-unsupported"),
        (Errno::ENOMEM, "bar1-full"),
        (Errno::ENODEV, "driver-error"),
    ] {
        let (stats, _module) = with_gpu_memory(0..0);
        let piece = lay_out([20 * MIB; 5])[3].start;
        gpu::state(|state| state.refused_piece = Some((piece, errno)));
        let failures = assert_refused(&stats, 100 * MIB, errno, cause);
        assert!(
            failures.ends_with(&format!("(at {piece:#x})\n")),
            "{failures}"
        );
    }
}

#[test]
fn a_fatal_signal_ends_the_pinning_at_the_next_piece() {
    let (stats, _module) = with_gpu_memory(0..0);
    lay_out([2 * MIB; 1000]);
    KILLED_AFTER.set(10);
    assert_refused(&stats, 2000 * MIB, Errno::EINTR, "killed");
    assert!(gpu::state(|state| state.gets) < 40);
}

#[test]
fn each_failed_allocation_leaves_nothing() {
    let (_stats, _module) = with_gpu_memory(0..0);
    bus(|bus| (bus.next_iova, bus.is_guest) = (Some(FIRST_IOVA), true));
    lay_out([2 * MIB; 6]);
    let register = || {
        let mut claim = Claim::acquire(false, START, 12 * MIB).unwrap();
        claim.get_pages().and_then(|()| claim.dma_map())
    };
    register().unwrap();
    let idle = kernel::live_blocks();
    let failures = (0..).take_while(|nth| {
        kernel::ALLOCATIONS_LEFT.set(*nth);
        let error = register().err();
        assert_eq!((pins(), kernel::live_blocks()), (vec![], idle));
        error
            .inspect(|errno| assert_eq!(*errno, Errno::ENOMEM))
            .is_some()
    });
    assert!(failures.count() > 10);
}

#[test]
fn the_number_of_pieces_has_a_limit() {
    const LIMIT: u64 = 1 << 18;
    const { assert!(LIMIT * 2 * MIB > 288 << 30, "a B300's memory") };
    let (stats, _module) = with_gpu_memory(0..0);
    lay_out((0..=LIMIT).map(|_| PAGE_SIZE));
    let region = pin(START, LIMIT * PAGE_SIZE).unwrap();
    assert_eq!(pins().len() as u64, LIMIT);
    drop(region);
    assert_refused(
        &stats,
        (LIMIT + 1) * PAGE_SIZE,
        Errno::E2BIG,
        "too-many-pieces",
    );
}

#[test]
fn each_gpu_of_a_buffer_is_asked_about_the_device_and_mapped_apart() {
    let _module = with_gpu_memory(0..0);
    bus(|bus| (bus.next_iova, bus.is_guest) = (Some(FIRST_IOVA), true));
    let pieces = lay_out([2 * MIB; 4]);
    gpu::state(|state| state.second_gpu_from = Some(pieces[2].start));
    let mut claim = pin(START, 8 * MIB).unwrap();
    gpu::state(|state| state.map_error = Some(Errno::EOPNOTSUPP));
    assert_eq!(claim.dma_map().err(), Some(Errno::EOPNOTSUPP));

    claim.dma_map().unwrap();
    let mapped: Vec<_> = bus(|bus| bus.mappings.iter().map(|it| it.physical.clone()).collect());
    assert_eq!(
        mapped,
        [START..pieces[1].end, pieces[2].start..pieces[3].end]
    );
    assert_eq!(gpu::state(|state| state.maps), 3);
}

#[test]
fn a_piece_whose_put_fails_is_an_orphan_of_its_own_size() {
    let (stats, _module) = with_gpu_memory(0..0);
    let pieces = lay_out([20 * MIB; 5]);
    let region = pin(START, 100 * MIB).unwrap();
    gpu::state(|state| state.put_errors = vec![Errno::EIO]);
    drop(region);
    assert_eq!(pins(), pieces[..1]);
    let listed = read(Regions(stats), 0);
    assert_eq!(values(&listed, "pinned_bytes"), [(20 * MIB).to_string()]);
}

#[test]
fn acquire_pins_only_one_page_of_a_large_range() {
    for revocable in [false, true] {
        let _module = with_gpu_memory(START..START + 256 * MIB);
        let mut claim = Claim::acquire(revocable, START, 256 * MIB).unwrap();
        assert_eq!(
            gpu::state(|state| (state.gets, state.longest_get)),
            (1, PAGE_SIZE)
        );
        claim.get_pages().unwrap();
        assert_eq!(pins().pop(), Some(START..START + 256 * MIB));
    }
}

#[test]
fn a_large_range_gets_a_persistent_pin_where_the_gpu_has_no_callback_pins() {
    let (stats, _module) = with_gpu_memory(START..START + 256 * MIB);
    gpu::state(|state| state.refuses_callback_pins = true);
    let mut claim = Claim::acquire(true, START, 256 * MIB).unwrap();
    claim.get_pages().unwrap();
    assert_eq!(values(&read(Regions(stats), 0), "pin"), ["persistent"]);
}

#[test]
fn the_driver_maps_each_piece_of_memory_that_is_in_no_bar1() {
    let _module = with_gpu_memory(0..0);
    bus(|bus| (bus.bar1, bus.bus_offset) = (0..MIB, 2 * MIB));
    lay_out([2 * MIB; 3]);
    let mut claim = pin(START, 6 * MIB).unwrap();
    let [segment] = claim.dma_map().unwrap()[..] else {
        panic!("the pieces did not merge")
    };
    assert_eq!(
        (segment.address, u64::from(segment.len)),
        (START + 2 * MIB, 6 * MIB)
    );
    assert!(gpu::state(|state| state
        .pins
        .values()
        .all(|pin| pin.mappings.len() == 1)));
}

#[test]
fn pieces_that_are_freed_after_acquire_count_as_revoked() {
    let (stats, _module) = with_gpu_memory(0..0);
    lay_out([2 * MIB; 3]);
    let mut claim = Claim::acquire(false, START, 6 * MIB).unwrap();
    gpu::free(START);
    assert_eq!(claim.get_pages(), Err(Errno::EFAULT));
    assert_eq!(values(&read(Failures(stats), 0), "cause"), ["revoked"]);
}
