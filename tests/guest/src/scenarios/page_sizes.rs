// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The NIC takes the largest pages that the segments allow, and merged segments allow large ones.

use super::preload::ROUTE;
use crate::cuda::GpuBuffer;
use crate::sim::{self, MIB, NIC, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module};
use std::collections::BTreeSet;
use std::env;
use std::ops::Range;

const SIZES: [u64; 3] = [4096, PAGE, 2 * MIB];
const BUFFER: u64 = 12 * MIB;

/// Half of these start in the first GPU page of 2 MiB, as they must to get such pages behind an
/// IOMMU.
fn random_range(dice: &mut fastrand::Rng) -> Range<u64> {
    let within = if dice.bool() { PAGE } else { 2 * MIB };
    let start = dice.u64(0..2) * 2 * MIB + dice.u64(0..within);
    start..dice.u64(start + 4 * MIB..=BUFFER)
}

/// Across each multiple of 2 MiB in `range`, and at its ends.
fn windows(range: &Range<u64>) -> Vec<Range<u64>> {
    let inner = range.start + 5 * PAGE..range.end - 5 * PAGE;
    let crossings = (0..BUFFER)
        .step_by(2 * MIB as usize)
        .filter(|at| inner.contains(at));
    let ends = [range.start..range.start + 4200, range.end - 4200..range.end];
    crossings.map(|at| at - 99..at + 99).chain(ends).collect()
}

/// Returns the page sizes that the NIC chose.
fn check_random_regions(gpu: &GpuBuffer, dice: &mut fastrand::Rng) -> BTreeSet<u64> {
    let (nic, mut chosen) = (Nic::open(), BTreeSet::new());
    for count in [1, 2, 3, 3, 3, 3] {
        sim::set(NIC, "page_sizes", SIZES[..count].iter().sum::<u64>());
        let range = random_range(dice);
        let mr = nic.register(gpu.address + range.start, range.end - range.start);
        chosen.insert(sim::count(NIC, "last_page_size"));
        bytes::check(&nic, gpu, &mr.unwrap(), &windows(&range));
    }
    chosen
}

scenarios!(
    fn random_regions_reach_the_right_bytes_with_each_page_size() {
        env::set_var(ROUTE, "module");
        sim::map_runs(true);
        module::with_each_kind_of_pin(|| {
            let mut dice = fastrand::Rng::with_seed(28);
            for gpu in [
                GpuBuffer::new(BUFFER),
                GpuBuffer::in_pieces(&[BUFFER / 3; 3]),
            ] {
                assert_eq!(check_random_regions(&gpu, &mut dice), SIZES.into());
            }
        });
    }

    fn scattered_pages_get_no_larger_page_than_their_runs() {
        env::set_var(ROUTE, "module");
        module::load();
        sim::scatter_on_the_bus();
        let gpu = GpuBuffer::in_pieces(&[BUFFER / 3; 3]);
        let chosen = check_random_regions(&gpu, &mut fastrand::Rng::with_seed(28));
        assert_eq!(chosen, [4096, PAGE].into());
    }
);
