// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running commands, showing progress, and caching results.

use anyhow::{bail, ensure, Result};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;
use xshell::{Cmd, Shell};

pub const CACHE: &str = "/cache";

/// A path in the cache as the user, who is outside the root, would reach it.
pub fn outside(path: &Path) -> String {
    let cache = std::env::var("RIG_CACHE").unwrap_or_default();
    path.display()
        .to_string()
        .replacen(CACHE, &format!("{cache}/work"), 1)
}

/// Shows `title` while `work` runs, and then how long it took.
pub fn step<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprint!("{title} ... ");
    let start = Instant::now();
    let result = work();
    match result {
        Ok(_) => eprintln!("{} s", start.elapsed().as_secs()),
        Err(_) => eprintln!("failed"),
    }
    result
}

/// All that `command` printed, and whether it succeeded.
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

/// The directory `name` in the cache, which `fill` makes if an earlier run did not finish it.
pub fn cached(name: &str, title: &str, fill: impl FnOnce(&Shell) -> Result<()>) -> Result<PathBuf> {
    let dir = Path::new(CACHE).join(name);
    let stamp = dir.join(".complete");
    if !stamp.exists() {
        let sh = Shell::new()?;
        sh.remove_path(&dir)?;
        sh.change_dir(sh.create_dir(&dir)?);
        step(title, || fill(&sh))?;
        fs::write(stamp, "")?;
    }
    Ok(dir)
}

/// What `cell` holds, which `build` makes when it is first needed.
pub fn once<T>(cell: &OnceLock<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = build()?;
    Ok(cell.get_or_init(|| value))
}

pub fn jobs() -> String {
    format!(
        "-j{}",
        std::thread::available_parallelism().map_or(1, usize::from)
    )
}
