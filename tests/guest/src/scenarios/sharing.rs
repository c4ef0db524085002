// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A large buffer is pinned once for all its regions, and a reused address never reaches old
//! memory.

use crate::child::{fork_and_exit, in_role};
use crate::harness::setting;
use crate::placed::{Gpu, Region, SIZE};
use crate::sim::{self, GPU, MIB, PAGE};
use crate::{bytes, module, race};
use std::fs;
use std::process::Stdio;

fn set_up() -> Gpu {
    module::load_persistent();
    sim::map_runs(true);
    Gpu::new()
}

/// The driver's live pins, and how many regions have shared one.
fn pins_and_shares() -> (u64, u64) {
    (sim::count(GPU, "pins"), module::status().number("shared"))
}

fn probes_in_acquire() -> u64 {
    (setting("BACKEND") == "peer-memory").into()
}

/// Leaves a region to a child.
pub fn register_and_fork() {
    let gpu = Gpu::new();
    let region = Region::new(SIZE).unwrap();
    drop(gpu);
    fork_and_exit(region);
}

pub fn register_and_check() {
    let gpu = Gpu::new();
    let region = Region::new(SIZE).unwrap();
    region.assert_is_current(&gpu);
    assert_eq!(pins_and_shares(), (2, 0));
}

scenarios!(
    fn eight_regions_of_a_buffer_have_one_pin_and_each_its_own_mapping_and_record() {
        let (gpu, before) = (set_up(), sim::calls());
        let mut regions = vec![Region::new(SIZE).unwrap()];
        let probes = probes_in_acquire();
        assert_eq!(sim::calls_since(before), [1 + probes, 1, 0, probes]);
        regions.extend((1..8).map(|_| Region::new(SIZE).unwrap()));
        regions
            .iter()
            .for_each(|region| region.assert_is_current(&gpu));

        assert_eq!(
            (pins_and_shares(), sim::count(GPU, "mappings")),
            ((1, 7), 8)
        );
        let status = module::status();
        let counts =
            ["regions", "registered", "pinned_bytes", "failed"].map(|key| status.number(key));
        assert_eq!(counts, [8, 8, 8 * SIZE, 0]);
        for record in module::regions() {
            assert_eq!(
                (&record["state"], record.number("pinned_bytes")),
                ("mapped", SIZE)
            );
        }
        drop(regions);
        module::assert_idle();
    }

    fn a_small_region_makes_no_call_to_share_a_pin() {
        let (_gpu, before) = (set_up(), sim::calls());
        let _regions = [(); 2].map(|()| Region::new(SIZE - PAGE).unwrap());
        assert_eq!(
            (sim::calls_since(before), pins_and_shares()),
            ([2, 2, 0, 0], (2, 0))
        );
    }

    fn a_shared_pin_outlasts_the_region_that_made_it() {
        let gpu = set_up();
        let [first, second] = [(); 2].map(|()| Region::new(SIZE).unwrap());
        drop(first);
        second.assert_is_current(&gpu);
        let third = Region::new(SIZE).unwrap();
        drop(second);
        third.assert_is_current(&gpu);
        assert_eq!(
            (pins_and_shares(), module::status().number("pinned_bytes")),
            ((1, 2), SIZE)
        );
        drop(third);
        module::assert_idle();
    }

    fn memory_allocated_again_at_the_same_address_gets_its_own_pin() {
        let gpu = set_up();
        let (old, old_bytes) = (Region::new(SIZE).unwrap(), bytes::noise(64));
        gpu.write(SIZE / 2, &old_bytes);
        gpu.reallocate();
        for region in [(); 2].map(|()| Region::new(SIZE).unwrap()) {
            assert_eq!(sim::count(GPU, "pins"), 2);
            region.assert_is_current(&gpu);
        }
        assert_eq!(pins_and_shares(), (1, 1));
        assert_eq!(old.read(SIZE / 2, 64), old_bytes);
    }

    fn a_buffer_that_is_remapped_shorter_is_not_reached_through_the_old_pin() {
        drop(set_up());
        for (kept, lost) in [(0, SIZE - 2 * MIB), (2 * MIB, 0)] {
            let gpu = Gpu::new();
            let _old = Region::new(SIZE).unwrap();
            gpu.shorten(kept, SIZE - 2 * MIB);
            Region::new(SIZE).unwrap_err();
            gpu.allocate(lost, 2 * MIB);
            let (region, payload) = (Region::new(SIZE).unwrap(), bytes::noise(64));
            assert_eq!(pins_and_shares(), (3, 0));
            region.write(lost, &payload);
            assert_eq!(gpu.read(lost, 64), payload);
        }
    }

    fn another_process_with_the_same_pid_gets_its_own_pin() {
        drop(set_up());
        // SAFETY: This only makes the orphan our child, so that it can be waited for.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) }, 0);
        let mut first = in_role("share-and-fork")
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let heirs_input = first.stdin.take();
        assert!(first.wait().unwrap().success());

        fs::write("/proc/sys/kernel/ns_last_pid", (first.id() - 1).to_string()).unwrap();
        let mut second = in_role("share-and-check").spawn().unwrap();
        assert_eq!(second.id(), first.id());
        assert!(second.wait().unwrap().success());

        drop(heirs_input);
        // SAFETY: The status may be null.
        assert!(unsafe { libc::wait(std::ptr::null_mut()) } > 0);
        module::assert_idle();
    }

    fn a_probe_that_fails_costs_only_a_pin() {
        let gpu = set_up();
        let _first = Region::new(SIZE).unwrap();
        let fail_next_get = || {
            sim::set(GPU, "fail_count", 1);
            sim::set(GPU, "fail_get", libc::ENOMEM);
        };
        let second = match probes_in_acquire() {
            0 => {
                fail_next_get();
                Region::new(SIZE)
            }
            _ => race::at("acquired", || Region::new(SIZE), fail_next_get),
        };
        let second = second.unwrap();
        second.assert_is_current(&gpu);
        assert_eq!((pins_and_shares(), module::failures().len()), ((2, 0), 0));
    }
);
