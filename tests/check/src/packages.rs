// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every test that `cargo test --workspace` would run, each named after its package's directory.

use crate::cargo::{self, TestProgram, Workspace};
use crate::command::{run, step};
use crate::tool::{self, require};
use crate::{Check, Filter};
use anyhow::Result;
use std::path::Path;
use xshell::{cmd, Shell};

pub fn checks(workspace: &Workspace, filter: &Filter) -> Result<Vec<Check>> {
    let mut checks = vec![Check::new("doc/examples", doctests)];
    let mut dirs = workspace.package_dirs.iter();
    if !dirs.any(|dir| filter.may_select_in(&prefix(dir))) {
        return Ok(checks);
    }

    require(&[tool::BINDGEN, tool::OPENSSL, tool::RSYNC])?;
    let programs = step("Building the tests", || {
        cargo::build_tests(&Shell::new()?, "test", &["--workspace", "--no-run"])
    })?;
    for program in &programs {
        let ignored = list(program, &["--ignored"])?;
        for name in list(program, &[])? {
            let mut check = one_test(program, &name);
            check.is_ignored = ignored.contains(&name);
            checks.push(check);
        }
    }
    Ok(checks)
}

fn prefix(package_dir: &Path) -> String {
    let name = package_dir.file_name().unwrap_or_default();
    name.to_string_lossy().into()
}

fn list(program: &TestProgram, options: &[&str]) -> Result<Vec<String>> {
    let (sh, file) = (Shell::new()?, &program.file);
    let list = run(cmd!(sh, "{file} --list {options...}"))?;
    let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(Into::into).collect())
}

/// Each test gets a process, so that the tests of all packages share one queue.
fn one_test(program: &TestProgram, name: &str) -> Check {
    let (file, dir) = (program.file.clone(), program.package_dir.clone());
    let test = name.to_owned();
    Check::new(format!("{}/{name}", prefix(&dir)), move || {
        let sh = Shell::new()?;
        sh.change_dir(dir);
        run(cmd!(sh, "{file} --exact {test}")).map(drop)
    })
}

fn doctests() -> Result<()> {
    run(cargo::command(&Shell::new()?, "test")?.args(["--workspace", "--doc"])).map(drop)
}
