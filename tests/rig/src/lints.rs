// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks that need no kernel: formatting, linters and cargo's tests.

use crate::names;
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
    tally.check("lint/flake8", || run(cmd!(sh, "flake8 tests")).map(drop));
    tally.check("lint/clippy", || {
        run(cmd!(
            sh,
            "cargo clippy --locked --workspace --all-targets -- -D warnings"
        ))
        .map(drop)
    });

    for (prefix, package, dir) in [
        ("conftest/", "rs-peermem-conftest", "conftest"),
        ("discovery/", "rs-peermem-host", "tools/host"),
        ("setup/", "rs-peermem-setup", "tools/setup"),
        ("cli/", "rs-peermem", "tools/cli"),
        ("host/", "module-tests", "tests/module"),
        ("model/", "model", "tests/model"),
        ("model/", "model-dma-buf", "tests/model-dma-buf"),
    ] {
        cargo_test(prefix, package, dir, tally)?;
    }
    Ok(())
}

fn cargo_test(prefix: &str, package: &str, dir: &str, tally: &mut Tally<'_>) -> Result<()> {
    let all = names::cargo_tests(dir)?;
    ensure!(!all.is_empty(), "{package} has no tests");
    let mut names: Vec<&str> = all.iter().map(String::as_str).collect();
    names.retain(|name| tally.wants(&format!("{prefix}{name}")));
    if names.is_empty() {
        return Ok(());
    }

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
    for name in list.lines().filter_map(|line| line.strip_suffix(": test")) {
        ensure!(all.contains(name), "names.rs does not find the test {name}");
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
