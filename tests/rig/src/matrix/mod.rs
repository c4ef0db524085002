// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make matrix`: what needs a whole Debian system, or is too slow for CI.

mod applications;
mod builds;
mod containers;
mod drivers;
mod kubernetes;
mod native;
mod nodes;
mod platforms;
mod providers;
mod release;
mod rollout;
mod rpms;
mod signing;
mod slurm;
mod system;
mod toolchains;
mod upgrades;

use crate::cache::{digest, outside, CACHE};
use anyhow::Result;
use check::{Check, Runner};
use std::path::{Path, PathBuf};
use xshell::Shell;

/// Returns its columns in the support table: how far it got, and with what.
type Trial = Box<dyn Fn() -> Result<String> + Send>;

struct Cell {
    name: String,
    /// Its row in that table.
    title: String,
    trial: Trial,
}

impl Cell {
    fn new(name: &str, title: &str, trial: impl Fn() -> Result<String> + Send + 'static) -> Self {
        Self {
            name: name.into(),
            title: title.into(),
            trial: Box::new(trial),
        }
    }
}

fn cells() -> Vec<Cell> {
    let groups = [
        platforms::cells,
        toolchains::cells,
        drivers::cells,
        applications::cells,
        containers::cells,
        slurm::cells,
        kubernetes::cells,
        builds::cells,
        upgrades::cells,
        release::cells,
        nodes::cells,
        rollout::cells,
        rpms::cells,
        signing::cells,
    ];
    groups.iter().flat_map(|cells| cells()).collect()
}

/// Runs the selected cells, one at a time, since they share ports and the systems' packages.
pub fn run(runner: &mut Runner) {
    runner.run("matrix", 1, |_| {
        let check =
            |Cell { name, trial, .. }| Check::new(name.clone(), move || try_once(&name, trial));
        Ok(cells().into_iter().map(check).collect())
    });
    runner.run("matrix", 1, |_| write_table().map(|()| Vec::new()));
}

/// Changes with every file of the repository but the manual.
fn source_digest() -> Result<String> {
    let mut paths = Shell::new()?.read_dir("/src")?;
    paths.retain(|path| {
        !["Documentation", "README.md"]
            .iter()
            .any(|it| path.ends_with(it))
    });
    digest(&paths)
}

/// A cell's file has the source that it last ran on, and then what came of that.
fn record_of(cell: &str) -> PathBuf {
    Path::new(CACHE).join("matrix").join(cell)
}

/// Unless this very source has passed before.
fn try_once(cell: &str, trial: Trial) -> Result<()> {
    let (sh, record, source) = (Shell::new()?, record_of(cell), source_digest()?);
    if sh
        .read_file(&record)
        .is_ok_and(|last| last.starts_with(&source))
    {
        println!("{cell} has passed before, with the same source");
        return Ok(());
    }
    sh.write_file(&record, "-\nFailed | ")?;
    Ok(sh.write_file(&record, format!("{source}\n{}", trial()?))?)
}

fn write_table() -> Result<()> {
    let (sh, file) = (Shell::new()?, record_of("support.md"));
    let mut table = String::from("| Platform | Result | With | Cell |\n|---|---|---|---|\n");
    for Cell { name, title, .. } in cells() {
        let last = sh.read_file(record_of(&name)).unwrap_or_default();
        let columns = last.lines().nth(1).unwrap_or("Not tried | ");
        table += &format!("| {title} | {columns} | `{name}` |\n");
    }
    sh.write_file(&file, table)?;
    let file = outside(&file);
    println!("The support table, with each cell's latest result, is in {file}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::groups::GROUPS;

    #[test]
    fn each_cell_that_the_table_of_groups_names_exists() {
        let cells = super::cells();
        for name in GROUPS.iter().filter_map(|group| group.cell) {
            assert!(cells.iter().any(|cell| cell.name == name), "{name}");
        }
    }
}
