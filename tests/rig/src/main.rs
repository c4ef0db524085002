// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make demo`, `smoke`, `test`, `stress`, `matrix`, `bench` and `shell`, in the rig's chroot.

mod arch;
mod bench;
mod build_checks;
mod cache;
mod codegen;
mod demo;
mod doubles;
mod groups;
mod host;
mod initramfs;
mod install_checks;
mod kernel;
mod machine;
mod manual;
mod matrix;
mod mirror;
mod prebuilt_checks;
mod preload_checks;
mod programs;
mod provision;
mod real_driver;
mod scenarios;
mod shell;
mod shell_checks;
mod spec;
mod suite;
mod testbeds;
mod tools;
mod variant;
mod verbs_copies;
mod vm;

use anyhow::{bail, Result};
use check::Runner;
use std::env;
use std::process::ExitCode;

/// The exit status of `shell` when the guest gave none, as in `env` and `timeout`.
const NO_STATUS: u8 = 125;

fn main() -> Result<ExitCode> {
    if !std::path::Path::new("/cache/home").exists() {
        bail!("this installs packages, so it runs only under tests/rig/enter; use make test");
    }
    let arguments: Vec<String> = env::args().skip(1).collect();
    let run = |suite: fn(&mut Runner), only: &str| {
        let mut runner = Runner::new(only);
        suite(&mut runner);
        Ok(runner.finish())
    };
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo::run().map(|()| ExitCode::SUCCESS),
        ["bench"] => bench::run().map(|()| ExitCode::SUCCESS),
        ["shell", backend, iommu, packages, share, command] => {
            let status = shell::add_packages(packages)
                .and_then(|()| shell::open(backend, iommu, !share.is_empty(), command));
            let status = status.inspect_err(|error| eprintln!("rig: {error:#}"));
            Ok(status.unwrap_or(NO_STATUS).into())
        }
        ["smoke", only] => run(suite::smoke, only),
        ["test", only] => run(suite::test, only),
        ["stress", only] => run(suite::stress, only),
        ["matrix", only] => run(matrix::run, only),
        _ => bail!(
            "usage: rig demo | bench | {{smoke | test | stress | matrix}} ONLY \
             | shell BACKEND IOMMU PACKAGES SHARE COMMAND"
        ),
    }
}
