// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Times `rs-peermem compare` on fleets of nodes with 8 GPUs and 8 NICs, of which 1 in 100 differs.

#![allow(dead_code)]

#[path = "../tests/cli/boards.rs"]
mod boards;
#[path = "../../../conftest/tests/survey/fake_module.rs"]
mod fake_module;
#[path = "../tests/cli/record.rs"]
mod record;
#[path = "../tests/cli/tree.rs"]
mod tree;

use std::process::Command;
use std::time::Instant;
use tree::{Tree, PROGRAM};

fn main() {
    let host = Tree::healthy().with_pairs(8);
    let sound = host.snapshot();
    host.take_down("mlx5_3");
    let sick = host.snapshot();

    println!("| Nodes | Seconds | Peak memory |\n|---|---|---|");
    for nodes in [500, 2500, 5000, 10_000] {
        let dir = tempfile::tempdir().unwrap();
        for index in 0..nodes {
            let snapshot = if index % 100 == 0 { &sick } else { &sound };
            std::fs::write(dir.path().join(format!("gpu{index:05}.tar.gz")), snapshot).unwrap();
        }
        let start = Instant::now();
        let output = Command::new(PROGRAM)
            .arg("compare")
            .arg(dir.path())
            .output()
            .unwrap();
        let seconds = start.elapsed().as_secs_f64();
        assert!(tree::stdout(&output).starts_with(&format!("{} of {nodes} nodes", nodes / 100)));

        // The largest child so far is this one, since the fleets grow.
        // SAFETY: Zero is a valid `rusage`, which the call fills in.
        let kibibytes = unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage.ru_maxrss
        };
        println!(
            "| {nodes} | {seconds:.2} | {} MB |",
            kibibytes * 1024 / 1_000_000
        );
    }
}
