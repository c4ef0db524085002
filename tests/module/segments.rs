// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Merging DMA addresses into segments.

use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::runtime::{Errno, Segment};
use crate::split::split_for_importer;
use crate::stats::Span;
use crate::support::{pin, seeded, with_gpu_memory};
use proptest::prelude::*;

const GIB: u64 = 1 << 30;
const GIB_PAGES: u64 = GIB / PAGE_SIZE;

/// The address and length of each segment.
fn merge(pages: &[u64]) -> Result<Vec<(u64, u64)>, Errno> {
    let len = pages.len() as u64 * PAGE_SIZE;
    let _module = with_gpu_memory(0..len);
    gpu::state(|state| state.dma_addresses = Some(pages.to_vec()));
    let segments = pin(0, len).unwrap().dma_map()?;
    Ok(segments
        .iter()
        .map(|segment| (segment.address, segment.len.into()))
        .collect())
}

fn run(address: u64, pages: u64) -> impl Iterator<Item = u64> {
    (0..pages).map(move |page| address.wrapping_add(page * PAGE_SIZE))
}

/// Runs that are short or around the limit, and that touch, repeat, or wrap past the last address.
fn pages() -> impl Strategy<Value = Vec<u64>> {
    let frame = prop_oneof![
        0..8u64,
        0..4 * GIB_PAGES,
        u64::MAX / PAGE_SIZE - 4..=u64::MAX / PAGE_SIZE
    ];
    let len = prop_oneof![6 => 1..6u64, 1 => GIB_PAGES - 2..GIB_PAGES + 3, 1 => 1..3 * GIB_PAGES];
    prop::collection::vec((frame, len), 1..8).prop_map(|runs| {
        runs.into_iter()
            .flat_map(|(frame, len)| run(frame * PAGE_SIZE, len))
            .collect()
    })
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn segments_hold_every_page_in_order_and_at_most_1_gib(pages in pages()) {
        let segments = merge(&pages).unwrap();
        for &(address, len) in &segments {
            prop_assert!((1..=GIB).contains(&len) && len % PAGE_SIZE == 0);
            prop_assert!(address.checked_add(len - 1).is_some());
        }
        let unmerged = segments.iter().flat_map(|&(address, len)| run(address, len / PAGE_SIZE));
        prop_assert!(unmerged.eq(pages));
    }

    #[test]
    fn only_a_run_over_1_gib_is_cut_and_only_on_a_gib_boundary(pages in pages()) {
        for pair in merge(&pages).unwrap().windows(2) {
            let [(address, len), (next, next_len)] = pair.try_into().unwrap();
            if address.checked_add(len) == Some(next) {
                prop_assert!(next % GIB == 0 && len + next_len > GIB, "{pair:x?}");
            }
        }
    }

    #[test]
    fn a_dma_bufs_segments_are_its_range_within_the_importers_limit(
        frame in 0..1u64 << 20, skip in 0..16u64, host_pages in 1..200u64, limit in 4096..1u32 << 20,
    ) {
        let (start, len) = (skip * 4096, host_pages * 4096);
        let whole = (start + len).next_multiple_of(PAGE_SIZE) as u32;
        let merged = [Segment { address: frame * PAGE_SIZE, len: whole }];
        let pieces: Vec<_> = split_for_importer(merged.into_iter(), Span { start, len }, limit).collect();
        let mut next = frame * PAGE_SIZE + start;
        for piece in &pieces {
            prop_assert!(piece.address == next && piece.len <= limit && piece.len % 4096 == 0);
            next += u64::from(piece.len);
        }
        prop_assert_eq!(next, frame * PAGE_SIZE + start + len);
        prop_assert_eq!(pieces.len() == 1, len <= limit.into());
    }

    #[test]
    fn one_misaligned_address_anywhere_is_refused(
        mut pages in pages(), index: prop::sample::Index, offset in 1..PAGE_SIZE,
    ) {
        *index.get_mut(&mut pages) |= offset;
        prop_assert_eq!(merge(&pages), Err(Errno::EPROTO));
    }
}

#[test]
fn a_run_of_1_gib_stays_whole_across_a_boundary() {
    let pages: Vec<u64> = run(GIB / 2, GIB_PAGES + 1).collect();
    assert_eq!(merge(&pages[1..]).unwrap(), [(GIB / 2 + PAGE_SIZE, GIB)]);
    assert_eq!(
        merge(&pages).unwrap(),
        [(GIB / 2, GIB / 2), (GIB, GIB / 2 + PAGE_SIZE)]
    );
}
