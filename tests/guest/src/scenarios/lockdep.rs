// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make stress`, for the kernel-crate runtime. Its kernel has lockdep and kmemleak, but no KASAN.

use super::{lifetime, pin_kinds, races};
use crate::harness::{run_as_one, setting};

/// The first needs kprobes. The others map a page twice at once, which DMA-API debugging forbids.
const LEFT_OUT: [&str; 3] = [
    "each_failed_allocation_leaves_no_pin",
    "a_process_may_die_with_live_regions",
    "threads_register_and_release_while_the_files_are_read",
];

scenarios!(
    fn the_races_and_both_kinds_of_pin_pass_under_lockdep() {
        assert_eq!(setting("RUNTIME"), "kernel-crate");
        run_as_one(
            &[lifetime::ALL, pin_kinds::ALL, races::ALL].concat(),
            &LEFT_OUT,
        );
    }
);
