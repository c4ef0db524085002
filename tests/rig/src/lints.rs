// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks that need no kernel: formatting, linters and cargo's tests.

use crate::tally::Tally;
use crate::task::{run, step};
use anyhow::{ensure, Context, Result};
use xshell::{cmd, Shell};

pub fn check(tally: &mut Tally<'_>) -> Result<()> {
    let sh = Shell::new()?;
    tally.check("lint/rustfmt", || {
        let sources = run(cmd!(sh, "find conftest rust tests tools -name *.rs"))?;
        let sources = sources.lines();
        run(cmd!(sh, "rustfmt --check --edition=2021 {sources...}")).map(drop)
    });
    tally.check("lint/shellcheck", || {
        let scripts = run(cmd!(
            sh,
            "find .ci packaging scripts tests -type f -perm -u+x ! -name rules"
        ))?;
        let scripts = scripts.lines();
        run(cmd!(sh, "shellcheck {scripts...}")).map(drop)
    });
    tally.check("lint/clippy", || {
        run(cmd!(
            sh,
            "cargo clippy --locked --workspace --all-targets -- -D warnings"
        ))
        .map(drop)
    });

    for (prefix, package) in [
        ("conftest/", "rs-peermem-conftest"),
        ("setup/", "rs-peermem-setup"),
        ("cli/", "rs-peermem"),
        ("host/", "host-tests"),
        ("model/", "model"),
    ] {
        let cargo = || cmd!(sh, "cargo test --locked --package {package} --tests --");
        let list = step(&format!("Building the tests of {package}"), || {
            run(cargo().arg("--list"))
        })?;
        let names: Vec<&str> = list
            .lines()
            .filter_map(|line| line.strip_suffix(": test"))
            .collect();
        ensure!(!names.is_empty(), "{package} has no tests");
        for name in names {
            tally.check(&format!("{prefix}{name}"), || {
                let output = run(cargo().args(["--exact", name]))?;
                output
                    .contains("ok. 1 passed")
                    .then_some(())
                    .context("it did not run")
            });
        }
    }
    Ok(())
}
