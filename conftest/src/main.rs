// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The program that the Makefile runs before and after Kbuild.

use rs_peermem_host::options::Options;
use rs_peermem_host::survey::Survey;
use rs_peermem_host::{Diagnostic, Host};
use std::env;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

const USAGE: &str = "\
usage: rs-peermem-conftest configure CHECKOUT
       rs-peermem-conftest check MODULE
       rs-peermem-conftest check-toolchain
       rs-peermem-conftest prebuild CHECKOUT ARCH WORK OUTPUT
The Makefile runs this, with its variables in the environment; see `make help`.";

fn main() -> ExitCode {
    let arguments: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let command = arguments.first().and_then(|command| command.to_str());
    let result = match (command, arguments.as_slice()) {
        (Some("configure"), [_, checkout]) => configure(checkout),
        (Some("check"), [_, module]) => check(module),
        (Some("check-toolchain"), [_]) => options().and_then(|it| conftest::check_toolchain(&it)),
        (Some("prebuild"), [_, checkout, arch, work, output]) => options().and_then(|options| {
            conftest::prebuild(checkout, &arch.to_string_lossy(), work, output, &options)
        }),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(refusal) => {
            eprintln!("{refusal}");
            ExitCode::FAILURE
        }
    }
}

fn options() -> Result<Options, Diagnostic> {
    Options::from_variables(|name| env::var_os(name))
}

fn configure(checkout: &Path) -> Result<(), Diagnostic> {
    let options = options()?;
    let survey = Survey::of(&Host::new("/"), &options)?;
    conftest::configure(checkout, &survey, &options, |topic, finding| {
        println!("  {topic:<12}{finding}");
    })
}

fn check(module: &Path) -> Result<(), Diagnostic> {
    let (host, options) = (Host::new("/"), options()?);
    let module = path::absolute(module).map_err(Diagnostic::io("find", module))?;
    let finding = match Survey::of(&host, &options)?.check_module(&host, &module, &options)? {
        true => "each agrees with its provider",
        false => "each agrees with its provider, but OFED's module is not installed to be asked",
    };
    println!("  {:<12}{finding}", "imports");
    Ok(())
}
