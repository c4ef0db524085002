// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unmodified perftest.

use crate::{module, perftest};

fn needs_the_module(program: &str) {
    let complaint = perftest::run(program).unwrap_err();
    assert!(complaint.contains("Couldn't allocate MR"), "{complaint}");

    module::load();
    perftest::run(program).unwrap();
    let status = module::status();
    assert_eq!(status.number("registered"), 2, "one region for each side");
    assert_eq!(status.number("failed"), 0);
}

scenarios!(
    fn ib_write_bw_fails_without_the_module_and_passes_with_it() {
        needs_the_module("ib_write_bw");
    }

    fn ib_read_bw_fails_without_the_module_and_passes_with_it() {
        needs_the_module("ib_read_bw");
    }

    fn ib_send_bw_fails_without_the_module_and_passes_with_it() {
        needs_the_module("ib_send_bw");
    }
);
