// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shows that the model can fail, by planting known faults in copies of the module's source.

use crate::cargo::{self, Workspace};
use crate::command::{attempt, run, tail};
use crate::tool::{self, require};
use crate::Check;
use anyhow::{ensure, Context, Result};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use walkdir::WalkDir;
use xshell::{cmd, Shell};

pub fn checks(workspace: &Workspace) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for plant in Shell::new()?.read_dir("tests/model/plants")? {
        let name = plant.file_stem().unwrap_or_default().to_string_lossy();
        let copy = workspace.target_dir.join("planted").join(&*name);
        let target_dir = workspace.target_dir.clone();
        let name = format!("model/fails_when_{name}_is_planted");
        checks.push(Check::new(name, move || {
            model_fails_with(&plant, &copy, &target_dir)
        }));
    }
    Ok(checks)
}

fn model_fails_with(plant: &Path, copy: &Path, target_dir: &Path) -> Result<()> {
    require(&[tool::BINDGEN])?;
    let script = fs::read_to_string(plant)?;
    let field = |key: &str| {
        let value = script.lines().find_map(|line| line.strip_prefix(key));
        value.with_context(|| format!("the plant has no line {key:?}"))
    };
    let (complaint, name) = (field("# Expect: ")?, field("# Test: ")?);
    let package = field("# Package: ").unwrap_or("model");

    let sh = Shell::new()?;
    copy_with(plant, copy)?;
    sh.change_dir(copy);
    sh.set_var("CARGO_TARGET_DIR", target_dir);
    // cargo keeps a program for each set of arguments, so the copies share only their dependencies.
    let mut hasher = DefaultHasher::new();
    script.hash(&mut hasher);
    let own = format!("-Cmetadata={:x}", hasher.finish());
    let arguments = ["--package", package, "--test", package, "--", &own];
    let program = cargo::build_tests(&sh, "rustc", &[&arguments[..], &["-Copt-level=0"]].concat())?;
    let file = &program.first().context("cargo built no test")?.file;

    // Each fault shows with this few, and much sooner than among all interleavings.
    sh.set_var("LOOM_MAX_PREEMPTIONS", "3");
    let (passed, output) = attempt(cmd!(sh, "{file} --nocapture {name}"))?;
    ensure!(
        !passed && output.contains(complaint),
        "no {complaint:?} in:\n{}",
        tail(&output, 30)
    );
    Ok(())
}

/// Copies the workspace, and edits the module there. Every file keeps the time of its original, so
/// that cargo compiles the copy again only after a change.
fn copy_with(plant: &Path, copy: &Path) -> Result<()> {
    let sh = Shell::new()?;
    sh.remove_path(copy)?;
    sh.create_dir(copy)?;
    run(cmd!(
        sh,
        "cp -a Cargo.lock Cargo.toml conftest rust tests tools {copy}"
    ))?;

    let mut originals = Vec::new();
    for entry in ["rust/backend", "rust/gpu"].iter().flat_map(WalkDir::new) {
        let entry = entry?;
        originals.extend(entry.file_type().is_file().then_some(entry));
    }
    let copies = originals.iter().map(|entry| copy.join(entry.path()));
    run(cmd!(sh, "sed --in-place --file={plant} {copies...}"))?;
    for original in originals {
        File::open(copy.join(original.path()))?.set_modified(original.metadata()?.modified()?)?;
    }
    Ok(())
}
