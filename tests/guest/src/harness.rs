// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs each scenario in a process of its own, and then checks what every scenario must leave true.

use crate::log::Log;
use crate::scenarios::Scenario;
use crate::{leftovers, module, sim};
use std::process::{Command, Stdio};
use std::{env, fs};

/// What the doubles and the kernel write when something is wrong.
const ALARMS: [&str; 8] = [
    "VIOLATION",
    "WARNING:",
    "BUG",
    "Call Trace",
    "DMAR:",
    "rust_kernel",
    "overwritten",
    "blocked for",
];
const ALL_CLEAR: &str = "guest: the alarms so far were expected";
const DAMAGE: &str = "guest: the kernel is about to be damaged on purpose";

/// Prints `pass NAME` or `fail NAME` for each, after a `say` line for all else there is to tell.
/// After a scenario that damages the kernel it prints `damaged` and stops, and the rig boots again.
pub fn run<'a>(names: impl Iterator<Item = &'a str>) {
    for name in names {
        // The console's log then shows where a guest was, and how long each scenario took.
        fs::write("/dev/kmsg", format!("<4>guest: starting {name}\n")).unwrap();
        let mut log = Log::from_now();
        let (said, problems) = attempt(name, "rs_peermem");
        for line in said.lines().chain(problems.lines()) {
            println!("say {line}");
        }
        println!(
            "{} {name}",
            if problems.is_empty() { "pass" } else { "fail" }
        );
        if log.lines().iter().any(|line| line == DAMAGE) {
            println!("damaged");
            return;
        }
    }
}

/// Runs many scenarios within one, since each search for leaks takes most of a minute.
pub fn run_as_one(scenarios: &[Scenario], left_out: &[&str]) {
    for (name, _) in scenarios
        .iter()
        .filter(|(name, _)| !left_out.contains(name))
    {
        let knobs = sim::Knobs::save();
        command("guest", &["run", name]).expect(name);
        knobs.restore().unwrap();
        module::unload_any().unwrap();
    }
}

/// Runs a scenario on NVIDIA's module, which must fail it with `complaint`.
pub fn nvidia_peermem_fails(name: &str, complaint: &str) {
    let (_, problems) = attempt(name, "nvidia-peermem");
    sound_all_clear();
    assert!(
        problems.contains(complaint),
        "{complaint:?} is not among:\n{problems}"
    );
}

/// Accepts the later alarms of this scenario, and makes it the last of its boot.
pub fn expect_lasting_damage() {
    fs::write("/dev/kmsg", format!("{DAMAGE}\n")).unwrap();
}

/// Accepts the alarms in `log`, all of which must contain `phrase`, and returns their number.
/// `log` must date from the start of the scenario.
pub fn take_alarms(log: &mut Log, phrase: &str) -> usize {
    let mut alarms = log.lines();
    alarms.retain(|line| is_alarm(line) && !line.contains("Call Trace"));
    assert!(
        alarms.iter().all(|line| line.contains(phrase)),
        "{alarms:#?}"
    );
    sound_all_clear();
    alarms.len()
}

/// NVIDIA's nv-p2p.c gives a kernel warning for each put that fails. The double is silent.
pub fn expect_failed_puts(log: &mut Log, count: usize) {
    let expected = if sim::is_real_driver() { count } else { 0 };
    assert_eq!(take_alarms(log, "nv-p2p.c"), expected);
}

fn is_alarm(line: &str) -> bool {
    ALARMS.iter().any(|alarm| line.contains(alarm))
}

fn sound_all_clear() {
    fs::write("/dev/kmsg", format!("{ALL_CLEAR}\n")).unwrap();
}

/// Returns what the scenario printed, and its problems.
fn attempt(name: &str, subject: &str) -> (String, String) {
    let (knobs, mut log) = (sim::Knobs::save(), Log::from_now());
    let output = Command::new(env::current_exe().unwrap())
        .args(["run", name])
        .env("RIG_SUBJECT", subject)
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
    let restored = knobs.restore();
    problems.extend(module::unload_any().err());
    problems.extend(restored.map_or_else(|error| vec![error], |()| leftovers::find()));

    let lines = log.lines().into_iter().take_while(|line| line != DAMAGE);
    let lines: Vec<_> = lines.collect();
    let unexpected = lines
        .rsplit(|line| line == ALL_CLEAR)
        .next()
        .unwrap_or_default();
    problems.extend(unexpected.iter().filter(|line| is_alarm(line)).cloned());
    (
        String::from_utf8_lossy(&output.stdout).into(),
        problems.join("\n"),
    )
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
