// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks that need no kernel: formatting, linters and cargo's tests.

use crate::tally::Tally;
use crate::task::{attempt, run, step, tail};
use anyhow::{anyhow, ensure, Result};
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
        cargo_test(prefix, package, tally)?;
    }
    Ok(())
}

fn cargo_test(prefix: &str, package: &str, tally: &mut Tally<'_>) -> Result<()> {
    let sh = Shell::new()?;
    let cargo = || {
        cmd!(
            sh,
            "cargo test --locked --no-fail-fast --package {package} --tests --"
        )
    };
    let list = step(&format!("Building the tests of {package}"), || {
        run(cargo().arg("--list"))
    })?;
    let mut names: Vec<&str> = list
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .collect();
    ensure!(!names.is_empty(), "{package} has no tests");
    names.retain(|name| tally.wants(&format!("{prefix}{name}")));
    if names.is_empty() {
        return Ok(());
    }

    let (_, output) = attempt(cargo().arg("--exact").args(&names))?;
    for name in names {
        let result = match output.contains(&format!("test {name} ... ok\n")) {
            true => Ok(()),
            // By itself, for an output that is its own.
            false => Err(anyhow!(tail(
                &attempt(cargo().args(["--exact", name]))?.1,
                60
            ))),
        };
        tally.record(&format!("{prefix}{name}"), result);
    }
    Ok(())
}
