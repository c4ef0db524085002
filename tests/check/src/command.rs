// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs commands, and shows progress.

use anyhow::{bail, ensure, Result};
use std::time::Instant;
use xshell::Cmd;

/// Announces `work`, and says afterwards how long it took if that was noticeable.
pub fn step<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprintln!("{title} ...");
    let start = Instant::now();
    let value = work()?;
    if let seconds @ 10.. = start.elapsed().as_secs() {
        eprintln!("{title} took {seconds} s");
    }
    Ok(value)
}

/// Whether `command` succeeded, and all that it printed.
pub fn attempt(command: Cmd<'_>) -> Result<(bool, String)> {
    let output = command.ignore_status().quiet().output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Ok((output.status.success(), text))
}

/// Runs `command` in silence, and returns all that it printed. A failure shows the end of that.
pub fn run(command: Cmd<'_>) -> Result<String> {
    let line = command.to_string();
    let (succeeded, text) = attempt(command)?;
    if !succeeded {
        bail!("`{line}` failed:\n{}", tail(&text, 60));
    }
    Ok(text)
}

/// The option that gives make a job for each core.
pub fn jobs() -> String {
    format!("-j{}", crate::cores())
}

pub fn expect_all(output: &str, phrases: &[&str]) -> Result<()> {
    for phrase in phrases {
        ensure!(output.contains(phrase), "{phrase:?} is not in:\n{output}");
    }
    Ok(())
}

pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
