// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a scenario has left behind, once its process and the module are gone.

use crate::harness::setting;
use crate::sim::{self, BUS, CORE, GPU, HEAP};
use std::fs::{self, File};
use std::io::{self, Read};
use std::thread;
use std::time::Duration;

const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";

/// Each complaint is a string. The kernel's own checks complain in its log.
pub fn find() -> Vec<String> {
    let mut found = Vec::new();
    let holders = match &*setting("BACKEND") {
        "dma-buf" => &[(GPU, "dma_bufs")][..],
        _ => &[(CORE, "clients"), (CORE, "contexts")],
    };
    let mut counters = [
        &[(GPU, "pins"), (GPU, "mappings"), (BUS, "iommu_bytes")],
        holders,
    ]
    .concat();
    counters.extend((setting("VARIANT") != "jetson").then_some((GPU, "gpu_references")));
    counters.extend(sim::is_real_driver().then_some((GPU, "blocks")));
    for (double, counter) in counters {
        match sim::count(double, counter) {
            0 => {}
            left => found.push(format!("{left} {counter} left in {double}")),
        }
    }
    match &*setting("CHECKS") {
        "debug" => found.extend(
            scan_for_leaks()
                .into_iter()
                .chain(dma_mappings())
                .chain(checkers_that_gave_up()),
        ),
        checks => {
            found.extend(
                sim::text(HEAP, "callers")
                    .lines()
                    .map(|line| format!("leaked {line}")),
            );
            if checks == "poison" {
                validate_slabs();
            }
        }
    }
    found
}

/// Finds writes to freed memory.
fn validate_slabs() {
    for cache in fs::read_dir("/sys/kernel/slab")
        .unwrap()
        .map(Result::unwrap)
    {
        if cache.file_name().to_string_lossy().starts_with("kmalloc-") {
            fs::write(cache.path().join("validate"), "1").unwrap();
        }
    }
}

/// kmemleak reports only what is five seconds old, and unchanged since the scan before.
fn scan_for_leaks() -> Option<String> {
    for _ in 0..2 {
        thread::sleep(Duration::from_secs(6));
        fs::write(KMEMLEAK, "scan").unwrap();
    }
    // A whole kmemleak report can take hours to cross the guest's serial port.
    let report = File::open(KMEMLEAK).unwrap().take(32 << 10);
    let report = io::read_to_string(report).unwrap();
    fs::write(KMEMLEAK, "clear").unwrap();
    (!report.is_empty()).then_some(report)
}

/// No other device of the guest's has a driver, so every mapping is a leak.
fn dma_mappings() -> Option<String> {
    let dump = fs::read_to_string("/sys/kernel/debug/dma-api/dump").unwrap();
    (!dump.is_empty()).then_some(dump)
}

/// These turn themselves off when they run out of room, and would then pass anything.
fn checkers_that_gave_up() -> Vec<String> {
    let is_on = |path, phrase| {
        let text = fs::read_to_string(path).unwrap();
        text.split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(phrase)
    };
    [
        ("/proc/lockdep_stats", "debug_locks: 1"),
        ("/sys/kernel/debug/dma-api/disabled", "N"),
    ]
    .into_iter()
    .filter(|&(path, phrase)| !is_on(path, phrase))
    .map(|(path, _)| format!("{path} says that its checker is off"))
    .collect()
}
