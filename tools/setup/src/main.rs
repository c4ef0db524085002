// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the packages' hooks, the modprobe rules and the boot unit run.

#![forbid(unsafe_code)]

mod build;
mod command;
mod dkms;
mod explain;
mod load;
mod trust;

use conftest::{Host, Refusal};
use std::env;
use std::process::ExitCode;

const USAGE: &str = "\
usage: setup sync [RELEASE...]       have DKMS build the module wherever it is out of date
       setup remove                  remove all that DKMS has built
       setup boot                    sync the running kernel, and load the module
       setup load NAME [OPTION...]   for modprobe
       setup unload NAME             for modprobe
       setup build RELEASE KDIR      for DKMS";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args_os()
        .map(|it| it.to_string_lossy().into())
        .collect();
    let arguments: Vec<&str> = arguments.iter().skip(1).map(String::as_str).collect();
    let host = Host::new("/");
    let result = match arguments[..] {
        ["sync", ref releases @ ..] => dkms::sync(&host, releases),
        ["remove"] => dkms::remove_all(&host),
        ["boot"] => boot(&host),
        ["load", name, ref options @ ..] => load::load(&host, name, options),
        ["unload", name] => load::unload(&host, name),
        ["build", release, kdir] => build::run(&host, release, kdir),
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

/// The sync catches a provider that changed behind the package manager's back.
fn boot(host: &Host) -> Result<(), Refusal> {
    let release = host.running_kernel()?;
    if let Err(refusal) = dkms::sync(host, &[&release]) {
        eprintln!("{refusal}");
    }
    if load::installed_name().is_none() && !dkms::is_installed(host) {
        eprintln!("rs_peermem: only the tools are installed, so there is nothing to load");
        return Ok(());
    }
    load::load(host, "rs_peermem", &[]).inspect_err(|_| run_the_doctor())
}

/// It is in the same prefix, and writes straight to the journal.
fn run_the_doctor() {
    let this = env::current_exe().unwrap_or_default();
    let doctor = this.with_file_name("../../bin/rs-peermem");
    let _ = command::new(&doctor.to_string_lossy(), &["doctor"]).status();
}
