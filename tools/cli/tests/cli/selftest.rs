// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `selftest` does with no GPU. The rig's scenarios run its transfers.

use crate::record;
use crate::tree::{Tree, PROGRAM};
use serde_json::{json, Value};
use std::process::Command;

fn selftest() -> Command {
    let mut command = Command::new(PROGRAM);
    command.arg("selftest").env_clear();
    command
}

#[test]
fn json_is_printed_even_if_nothing_can_run() {
    for arguments in [
        &["--nic", "none"][..],
        &["--slurm"],
        &["--listen", "127.0.0.1:0", "--timeout", "50ms"],
    ] {
        let output = selftest().arg("--json").args(arguments).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            (output.status.code(), &report["passed"]),
            (Some(2), &json!(false))
        );
        assert!(report["error"].is_string(), "{report}");
    }
}

#[test]
fn two_results_are_shown_side_by_side_and_a_regression_fails() {
    record!();
    let dir = Tree::bare("", "6.12.0");
    // As version 0.1.0 prints it
    let result = |client: &str, outcome: &str, rate: u64| {
        json!({
            "schema": 1, "version": "0.1.0", "kernel": "6.12.0", "driver_version": "550.1",
            "driver_is_open": true, "clients": [client], "rs_peermem_backend": null,
            "transfer_bytes": 4096, "timed_out": false, "passed": true,
            "tests": [{
                "gpu": 0, "gpu_name": "H100", "gpu_pci": "0000:03:00.0", "nic": "mlx5_0", "port": 1,
                "link_layer": "InfiniBand", "route": "peer-memory", "outcome": outcome,
                "reason": "wrong bytes", "register_microseconds": 900,
                "write_bytes_per_second": rate << 30, "read_bytes_per_second": 1 << 30
            }]
        })
        .to_string()
    };
    dir.write("before", &result("nvidia_peermem", "passed", 20));
    let compare = |second: &str| {
        dir.write("after", second);
        let output = selftest()
            .args(["--compare", "before", "after"])
            .current_dir(dir.root())
            .output()
            .unwrap();
        record::add(&["selftest", "--compare"], output)
            .status
            .code()
            .unwrap()
    };
    assert_eq!(compare(&result("rs_peermem", "passed", 21)), 0);
    assert_eq!(compare(&result("rs_peermem", "failed", 0)), 1);
    assert_eq!(compare("{}"), 2);
    assert_eq!(compare(&result("rs_peermem", "passed", 9)), 1);
    assert_eq!(
        compare(&result("rs_peermem", "passed", 20).replace("900", "43200")),
        1
    );
    assert_eq!(
        compare(&result("rs_peermem", "passed", 1).replace("4096", "64")),
        2
    );
    assert_eq!(compare(&result("rs_peermem", "skipped", 0)), 1);
    dir.write("before", &result("nvidia_peermem", "skipped", 0));
    assert_eq!(compare(&result("rs_peermem", "skipped", 0)), 2);
}
