// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The limits of `tests/sim/heap`, which finds the leaks of every other scenario.

use crate::cuda::GpuBuffer;
use crate::sim::{self, HEAP, PAGE};
use crate::{module, process};

const REGIONS: u64 = 10_000;

scenarios!(
    fn the_heap_watcher_follows_ten_thousand_regions() {
        process::set_limit(libc::RLIMIT_NOFILE, 2 * REGIONS);
        module::load();
        let gpu = GpuBuffer::new(REGIONS * PAGE);
        let offer = |page| sim::offer(gpu.address + page * PAGE, PAGE).unwrap();
        let regions: Vec<_> = (0..REGIONS).map(offer).collect();
        let blocks = sim::count(HEAP, "blocks");
        assert!(blocks > 2 * REGIONS, "it follows only {blocks} blocks");
        // Newest first, which is the order in which the GPU double finds them soonest.
        regions.into_iter().rev().for_each(drop);
    }
);
