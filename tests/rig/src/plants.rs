// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shows that the model can fail, by planting known faults in a copy of the module's source.

use crate::mirror;
use crate::tally::Tally;
use crate::task::{attempt, run, tail, CACHE};
use anyhow::{ensure, Context, Result};
use std::path::Path;
use xshell::{cmd, Shell};

pub fn check(tally: &mut Tally<'_>) -> Result<()> {
    for plant in Shell::new()?.read_dir("/src/tests/model/plants")? {
        let name = plant.file_stem().unwrap_or_default().to_string_lossy();
        tally.check(&format!("model/fails_when_{name}_is_planted"), || {
            model_fails_with(&plant)
        });
    }
    Ok(())
}

fn model_fails_with(plant: &Path) -> Result<()> {
    let (sh, copy) = (Shell::new()?, Path::new(CACHE).join("checkouts/planted"));
    mirror::checkout(&copy)?;
    sh.change_dir(&copy);
    let script = sh.read_file(plant)?;
    let field = |key: &str| {
        let value = script.lines().find_map(|line| line.strip_prefix(key));
        value.with_context(|| format!("the plant has no line {key:?}"))
    };
    let (complaint, name) = (field("# Expect: ")?, field("# Test: ")?);
    let package = field("# Package: ").unwrap_or("model");

    let files = run(cmd!(sh, "find rust/gpu rust/backend -name *.rs"))?;
    let files = files.lines();
    run(cmd!(sh, "sed --in-place --file={plant} {files...}"))?;
    let test = cmd!(
        sh,
        "cargo test --locked --package {package} -- --nocapture {name}"
    );
    let (passed, output) = attempt(test.env("CARGO_TARGET_DIR", "/cache/target-planted"))?;
    ensure!(
        !passed && output.contains(complaint),
        "no {complaint:?} in:\n{}",
        tail(&output, 30)
    );
    Ok(())
}
