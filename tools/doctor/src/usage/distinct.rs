// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts memory once, however many regions have it.

use rs_peermem_uapi::proc::Record;
use std::collections::BTreeMap;
use std::ops::Range;

/// Of one process's regions, oldest first. Ranges that overlap count once, unless they start at the
/// same page and have different memory there: then the buffer was freed and its address used again,
/// and the GPU keeps both.
pub fn distinct_bytes(regions: &[&Record<'_>]) -> u64 {
    let mut generations: BTreeMap<u64, BTreeMap<&str, usize>> = BTreeMap::new();
    let mut ranges: Vec<(usize, Range<u64>)> = Vec::new();
    // The newest memory at each address is generation 0, and so lines up with its neighbours.
    let pinned = regions.iter().filter(|it| it.number("pinned_bytes") > 0);
    for region in pinned.rev() {
        // Modules before 0.3.0 have neither `first_page` nor `memory`.
        let start = match region.get("first_page") {
            Some(_) => region.number("first_page"),
            None => region.number("address") & !0xffff,
        };
        let seen = generations.entry(start).or_default();
        let next = seen.len();
        let generation = *seen.entry(region.text("memory")).or_insert(next);
        let end = start.saturating_add(region.number("pinned_bytes"));
        ranges.push((generation, start..end));
    }
    ranges.sort_by_key(|(generation, range)| (*generation, range.start));

    let (mut sum, mut reached) = (0u64, (0, 0));
    for (generation, range) in ranges {
        let counted_to = if reached.0 == generation {
            reached.1
        } else {
            0
        };
        sum = sum.saturating_add(range.end.saturating_sub(range.start.max(counted_to)));
        reached = (generation, range.end.max(counted_to));
    }
    sum
}
