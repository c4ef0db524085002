// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When a pin is shared, for the cases that the guests' GPU cannot produce.

use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::doubles::kernel::{self, PID};
use crate::runtime::Errno;
use crate::stats::Regions;
use crate::support::{pin, pins, read, values, with_gpu_memory};

const LARGE: u64 = 256 << 20;

#[test]
fn the_same_physical_address_on_another_gpu_is_other_memory() {
    let _module = with_gpu_memory(0..LARGE);
    let _regions = [pin(0, LARGE).unwrap(), pin(0, LARGE).unwrap()];
    assert_eq!(pins().len(), 1);
    gpu::state(|state| state.second_gpu_from = Some(0));
    let _other = pin(0, LARGE).unwrap();
    assert_eq!(pins().len(), 2);
}

#[test]
fn only_the_same_pages_of_the_same_process_are_shared() {
    let _module = with_gpu_memory(0..2 * LARGE);
    let _regions = [pin(0, LARGE).unwrap(), pin(5, LARGE - 9).unwrap()];
    assert_eq!(pins().len(), 1);
    let _others = [pin(PAGE_SIZE, LARGE).unwrap(), pin(0, LARGE + 1).unwrap()];
    PID.set(7);
    let _strangers = pin(0, LARGE).unwrap();
    assert_eq!(pins().len(), 4);
}

#[test]
fn many_buffers_each_keep_their_own_pin() {
    let module = with_gpu_memory(0..300 * LARGE);
    let regions: Vec<_> = (0..900)
        .map(|n| pin(n % 300 * LARGE, LARGE).unwrap())
        .collect();
    assert_eq!(pins().len(), 300);
    drop((regions, module));
    assert_eq!((pins().len(), kernel::live_blocks()), (0, 0));
}

#[test]
fn a_shared_pin_whose_put_fails_stays_listed_once_and_is_not_shared_again() {
    let (stats, _module) = with_gpu_memory(0..LARGE);
    let regions = [pin(0, LARGE).unwrap(), pin(0, LARGE).unwrap()];
    gpu::state(|state| state.put_errors = vec![Errno::EIO]);
    drop(regions);
    assert_eq!(values(&read(Regions(stats), 0), "state"), ["orphaned"]);
    let _later = pin(0, LARGE).unwrap();
    assert_eq!(pins().len(), 2);
}

#[test]
fn a_probe_whose_put_fails_is_listed_as_an_orphan_of_the_whole_buffer() {
    let (stats, _module) = with_gpu_memory(0..LARGE);
    let first = pin(0, LARGE).unwrap();
    gpu::state(|state| state.put_errors = vec![Errno::EIO]);
    drop((first, pin(0, LARGE).unwrap()));
    let listed = read(Regions(stats), 0);
    assert_eq!(values(&listed, "state"), ["orphaned"]);
    assert_eq!(values(&listed, "pinned_bytes"), [LARGE.to_string()]);
}
