// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The formatter and the linters.

use crate::command::run;
use crate::links::links;
use crate::tool::{self, require};
use crate::{cargo, checks, Check};
use anyhow::Result;
use xshell::{cmd, Shell};

pub fn checks() -> Vec<Check> {
    checks!("lint", rustfmt, clippy, shellcheck, flake8, links)
}

/// `cargo fmt` would miss the files of `rust/` that only Kbuild compiles.
fn rustfmt() -> Result<()> {
    require(&[tool::RUSTFMT])?;
    let sh = Shell::new()?;
    let sources = run(cmd!(sh, "find conftest rust tests tools -name *.rs"))?;
    let sources = sources.lines();
    run(cmd!(sh, "rustfmt --check --edition=2021 {sources...}")).map(drop)
}

fn clippy() -> Result<()> {
    require(&[
        tool::BINDGEN,
        tool::CLANG_HEADERS,
        tool::CLIPPY,
        tool::VERBS_HEADER,
    ])?;
    let sh = Shell::new()?;
    let clippy = cargo::command(&sh, "clippy")?;
    run(clippy.args(["--workspace", "--all-targets", "--", "-Dwarnings"])).map(drop)
}

fn shellcheck() -> Result<()> {
    require(&[tool::SHELLCHECK])?;
    let sh = Shell::new()?;
    let scripts = run(cmd!(
        sh,
        "find .ci packaging scripts tests -type f -perm -u+x ! -name rules"
    ))?;
    let scripts = scripts.lines();
    run(cmd!(sh, "shellcheck {scripts...}")).map(drop)
}

fn flake8() -> Result<()> {
    require(&[tool::FLAKE8])?;
    let sh = Shell::new()?;
    run(cmd!(sh, "flake8 tests")).map(drop)
}
