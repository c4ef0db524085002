// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make demo`, `test`, `stress`, `matrix`, `bench` and `shell`, in the root that `enter` provides.

mod arch;
mod bench;
mod build_checks;
mod codegen;
mod demo;
mod doubles;
mod host;
mod initramfs;
mod install_checks;
mod kernel;
mod lints;
mod machine;
mod matrix;
mod mirror;
mod names;
mod plants;
mod prebuilt_checks;
mod preload_checks;
mod programs;
mod provision;
mod queue;
mod real_driver;
mod shell;
mod shell_checks;
mod suite;
mod tally;
mod task;
mod tools;
mod variant;
mod verbs_copies;
mod vm;

use anyhow::{bail, Result};
use std::env;
use std::process::ExitCode;

/// The exit status of `shell` when the guest gave none, as in `env` and `timeout`.
const NO_STATUS: u8 = 125;

fn main() -> Result<ExitCode> {
    if !std::path::Path::new("/cache/home").exists() {
        bail!("this installs packages, so it runs only under tests/rig/enter; use make test");
    }
    let arguments: Vec<String> = env::args().skip(1).collect();
    let passed = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo::run().map(|()| true)?,
        ["bench"] => bench::run().map(|()| true)?,
        ["shell", backend, iommu, share, command] => {
            let status = shell::open(backend, iommu, !share.is_empty(), command);
            let status = status.inspect_err(|error| eprintln!("rig: {error:#}"));
            return Ok(status.unwrap_or(NO_STATUS).into());
        }
        ["stress"] => suite::stress(""),
        ["stress", filter] => suite::stress(filter),
        ["matrix"] => matrix::run(""),
        ["matrix", filter] => matrix::run(filter),
        ["test"] => suite::test(""),
        ["test", filter] => suite::test(filter),
        _ => bail!(
            "usage: rig demo | bench | {{test | stress | matrix}} [PART-OF-A-NAME] \
             | shell BACKEND IOMMU SHARE COMMAND"
        ),
    };
    Ok(if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
