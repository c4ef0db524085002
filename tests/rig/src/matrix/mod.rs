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

use crate::cache::{digest, CACHE};
use crate::manual::{self, Section};
use anyhow::Result;
use check::{Check, Runner};
use std::path::Path;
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
        let check = |cell: Cell| Check::new(cell.name.clone(), move || try_once(&cell));
        Ok(cells().into_iter().map(check).collect())
    });
}

/// Changes with every file of the repository but the manual.
fn source_digest() -> Result<String> {
    let mut paths = Shell::new()?.read_dir("/src")?;
    paths.retain(|path| {
        ![".git", "CHANGELOG.md", "Documentation", "README.md"]
            .iter()
            .any(|it| path.ends_with(it))
    });
    digest(&paths)
}

/// Unless this very source has passed before.
fn try_once(cell: &Cell) -> Result<()> {
    let (sh, source) = (Shell::new()?, source_digest()?);
    let record = Path::new(CACHE).join("matrix").join(&cell.name);
    if sh.read_file(&record).is_ok_and(|passed| passed == source) {
        println!("{} has passed before, with the same source", cell.name);
        return Ok(());
    }
    let result = (cell.trial)();
    write_row(cell, result.as_deref().unwrap_or("Failed | "))?;
    result?;
    Ok(sh.write_file(record, source)?)
}

/// The rows of the other cells stay as they are.
fn write_row(tried: &Cell, result: &str) -> Result<()> {
    let (section, commit) = (Section::of("support.md", "make matrix")?, manual::commit()?);
    let mut table =
        String::from("| Platform | Result | With | Cell, commit |\n|---|---|---|---|\n");
    for Cell { name, title, .. } in cells() {
        let earlier = section
            .text
            .lines()
            .find(|row| row.contains(&format!("| `{name}`")));
        table += &match earlier {
            _ if name == tried.name => format!("| {title} | {result} | `{name}`, {commit} |\n"),
            Some(row) => format!("{row}\n"),
            None => format!("| {title} | Not tried | | `{name}` |\n"),
        };
    }
    section.replace(&table)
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
