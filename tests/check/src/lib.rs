// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks that need no root, no chroot and no guest. They run in the checkout's top directory.

mod cargo;
pub mod command;
mod filter;
mod links;
mod lints;
mod packages;
mod plants;
mod runner;
mod tool;

pub use filter::Filter;
pub use runner::{cores, Check, Runner};

use anyhow::Result;

const LONGEST: [&str; 2] = ["model/", "cli/topo::"];

/// Runs the linters, and then the tests.
pub fn run_all(runner: &mut Runner) {
    runner.run("lint", cores(), |_| Ok(lints::checks()));
    runner.run("cargo", cores(), tests);
}

fn tests(filter: &Filter) -> Result<Vec<Check>> {
    let workspace = cargo::Workspace::read()?;
    let mut checks = packages::checks(&workspace, filter)?;
    checks.extend(plants::checks(&workspace)?);
    // A long test that starts last leaves the other cores idle.
    checks.sort_by_key(|check| !LONGEST.iter().any(|it| check.name.starts_with(it)));
    Ok(checks)
}
