// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which pages a request pins, and what becomes of one that cannot be pinned.

use crate::doubles::gpu::PAGE_SIZE;
use crate::runtime::Errno;
use crate::stats::Failures;
use crate::support::{pin, pins, read, seeded, values, with_gpu_memory, Refusal};
use proptest::prelude::*;

const LIMIT: u64 = 2 << 40;
const LAST_PAGE: u64 = u64::MAX - PAGE_SIZE + 1;

/// Numbers near the places where rounding and the checks change their minds.
fn edgy() -> impl Strategy<Value = u64> {
    let edges = prop::sample::select(vec![0, 1 << 32, LIMIT, 1 << 47, 1 << 63]);
    let near = (edges, -3i64..=3, -2i64..=2).prop_map(|(edge, pages, bytes)| {
        edge.wrapping_add_signed(pages * PAGE_SIZE as i64 + bytes)
    });
    prop_oneof![3 => near, 1 => 0..1u64 << 36, 1 => any::<u64>()]
}

proptest! {
    #![proptest_config(seeded(20_000))]

    /// The expectation is worked out in 128 bits, where nothing overflows.
    #[test]
    fn a_request_pins_the_fewest_pages_that_hold_it_or_is_refused(start in edgy(), len in edgy()) {
        let page = u128::from(PAGE_SIZE);
        let first = u128::from(start) / page * page;
        let end = (u128::from(start) + u128::from(len)).div_ceil(page) * page;
        let expected = match len {
            _ if start >= LAST_PAGE => Err(Refusal::Declined),
            0 => Err(Refusal::Failed(Errno::EINVAL)),
            _ if end > u128::from(u64::MAX) => Err(Refusal::Failed(Errno::EOVERFLOW)),
            _ if len > LIMIT => Err(Refusal::Failed(Errno::E2BIG)),
            _ => Ok(Some(first as u64..end as u64)),
        };

        let _module = with_gpu_memory(0..LAST_PAGE);
        prop_assert_eq!(pin(start, len).map(|_region| pins().pop()), expected);
        prop_assert_eq!(pins(), []);
    }

    #[test]
    fn the_first_byte_decides_whose_range_it_is(
        start in 0..12 * PAGE_SIZE, len in 1..8 * PAGE_SIZE,
    ) {
        let memory = 4 * PAGE_SIZE..8 * PAGE_SIZE;
        let last = start + len - 1;
        let (refusal, causes) = match (memory.contains(&start), memory.contains(&last)) {
            (true, true) => (None, vec![]),
            (true, false) => (Some(Refusal::Failed(Errno::EINVAL)), vec!["spans-allocations"]),
            (false, _) => (Some(Refusal::Declined), vec!["not-gpu-memory"]),
        };

        let (stats, _module) = with_gpu_memory(memory);
        prop_assert_eq!(pin(start, len).err(), refusal);
        let failures = read(Failures(stats), 0);
        prop_assert_eq!(values(&failures, "cause"), causes);
        prop_assert_eq!(pins(), []);
    }
}
