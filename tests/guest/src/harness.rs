// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs each scenario in a process of its own, and then checks what every scenario must leave true.

use crate::log::Log;
use crate::{module, sim};
use std::env;
use std::process::{Command, Stdio};

/// What the doubles and the kernel write when something is wrong.
const ALARMS: [&str; 6] = [
    "VIOLATION",
    "WARNING:",
    "BUG",
    "Call Trace",
    "DMAR:",
    "rust_kernel",
];

/// Each must be zero once the scenario's process and the module are gone.
const HOLDINGS: [(&str, &str); 5] = [
    (sim::GPU, "pins"),
    (sim::GPU, "mappings"),
    (sim::CORE, "clients"),
    (sim::CORE, "contexts"),
    (sim::HEAP, "blocks"),
];

/// Prints `pass NAME` or `fail NAME` for each, after a `say` line for all else there is to tell.
pub fn run<'a>(names: impl Iterator<Item = &'a str>) {
    let knobs = sim::Knobs::save();
    for name in names {
        let mut log = Log::from_now();
        let output = Command::new(env::current_exe().unwrap())
            .args(["run", name])
            .stdin(Stdio::null())
            .output()
            .unwrap();

        let mut problems = Vec::new();
        if !output.status.success() {
            problems.push(format!(
                "{}: {}",
                output.status,
                String::from_utf8_lossy(&output.stderr)
            ));
        }
        knobs.restore();
        problems.extend(module::unload_any().err());
        for (double, counter) in HOLDINGS {
            match sim::count(double, counter) {
                0 => {}
                left => problems.push(format!("{left} {counter} left in {double}")),
            }
        }
        problems.extend(sim::text(sim::HEAP, "callers").lines().map(Into::into));
        let is_alarm = |line: &String| ALARMS.iter().any(|alarm| line.contains(alarm));
        problems.extend(log.lines().into_iter().filter(is_alarm));

        let stdout = String::from_utf8_lossy(&output.stdout);
        for line in stdout
            .lines()
            .chain(problems.iter().flat_map(|text| text.lines()))
        {
            println!("say {line}");
        }
        println!(
            "{} {name}",
            if problems.is_empty() { "pass" } else { "fail" }
        );
    }
}

/// What the rig has told the guest about itself, on the kernel's command line.
pub fn setting(name: &str) -> String {
    env::var(format!("RIG_{name}")).unwrap()
}

/// Runs a command, and returns its output or its complaint.
pub fn command(program: &str, arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(program).args(arguments).output().unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(String::from_utf8_lossy(&output.stderr).into()),
    }
}
