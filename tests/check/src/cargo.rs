// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asks cargo for the workspace's packages, and has it build their tests.

use crate::command::tail;
use anyhow::{ensure, Context, Result};
use serde_json::Value;
use std::path::{Path, PathBuf};
use xshell::{cmd, Cmd, Shell};

pub struct Workspace {
    pub target_dir: PathBuf,
    pub package_dirs: Vec<PathBuf>,
}

impl Workspace {
    pub fn read() -> Result<Self> {
        let sh = Shell::new()?;
        let metadata = command(&sh, "metadata")?.args(["--no-deps", "--format-version=1"]);
        let metadata: Value = serde_json::from_str(&metadata.read()?)?;
        let packages = metadata["packages"].as_array().into_iter().flatten();
        Ok(Self {
            target_dir: path(&metadata, "target_directory")?.into(),
            package_dirs: packages.map(package_dir).collect::<Result<_>>()?,
        })
    }
}

/// An executable with libtest's harness.
pub struct TestProgram {
    pub file: PathBuf,
    pub package_dir: PathBuf,
}

/// A subcommand of the cargo that started this program.
pub fn command<'a>(sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    let cargo = sh.var("CARGO")?;
    Ok(cmd!(sh, "{cargo} {subcommand} --locked"))
}

/// Runs a subcommand that builds tests, and returns them.
pub fn build_tests(sh: &Shell, subcommand: &str, arguments: &[&str]) -> Result<Vec<TestProgram>> {
    let cargo = command(sh, subcommand)?.arg("--message-format=json-render-diagnostics");
    let output = cargo.args(arguments).ignore_status().output()?;
    ensure!(
        output.status.success(),
        "the tests do not build:\n{}",
        tail(&String::from_utf8_lossy(&output.stderr), 80)
    );
    let mut programs = Vec::new();
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let message = message?;
        if message["profile"]["test"] == true {
            programs.push(TestProgram {
                file: path(&message, "executable")?.into(),
                package_dir: package_dir(&message)?,
            });
        }
    }
    Ok(programs)
}

fn package_dir(object: &Value) -> Result<PathBuf> {
    Ok(path(object, "manifest_path")?.with_file_name(""))
}

fn path<'a>(object: &'a Value, key: &str) -> Result<&'a Path> {
    let text = object[key].as_str();
    text.map(Path::new)
        .with_context(|| format!("cargo's JSON has no {key}"))
}
