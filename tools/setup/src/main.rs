// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the packages' hooks, the modprobe rules and the boot unit run.

#![forbid(unsafe_code)]

mod agent;
mod build;
mod command;
mod dkms;
mod explain;
mod load;
mod module_options;

use clap::Parser;
use dkms::Caller;
use rs_peermem_doctor::diagnosis::{Demands, Diagnosis};
use rs_peermem_doctor::topology::Topology;
use rs_peermem_host::facts::Facts;
use rs_peermem_host::gpu_driver::{GpuDriver, NoDriver};
use rs_peermem_host::modules::Modules;
use rs_peermem_host::{Diagnostic, Host};
use rustix::fs::Mode;
use std::process::ExitCode;
use std::slice;

/// Keeps rs_peermem built for every kernel, and loads it
#[derive(Parser)]
#[command(name = "setup", version, disable_help_subcommand = true)]
enum Command {
    /// Have DKMS build the module wherever it is out of date
    Sync {
        /// Do nothing if there is /etc/dkms/no-autoinstall
        #[arg(long)]
        auto: bool,
        /// The kernels; by default, all
        #[arg(value_name = "RELEASE")]
        releases: Vec<String>,
    },
    /// Remove all that DKMS has built
    Remove,
    /// Sync the running kernel, and load the module
    Boot,
    /// Keep the module loaded beside the Kubernetes Operators
    Agent(agent::Options),
    /// For modprobe's install rules
    Load {
        name: String,
        /// Take the options that modprobe gave to this shell
        #[arg(long, value_name = "PID", conflicts_with = "options")]
        options_of: Option<u32>,
        options: Vec<String>,
    },
    /// For modprobe's remove rules
    Unload { name: String },
    /// For DKMS, before its build
    Prepare { release: String, kdir: String },
    /// For DKMS, as its build
    Build { release: String, kdir: String },
}

fn main() -> ExitCode {
    let command = Command::parse();
    // A build refuses a file that another user could change, its own output included.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    let host = Host::new("/");
    let result = match command {
        Command::Sync {
            auto: true,
            releases,
        } => dkms::sync(&host, Caller::Automatic, &releases),
        Command::Sync { releases, .. } => dkms::sync(&host, Caller::User, &releases),
        Command::Remove => dkms::remove_all(&host),
        Command::Agent(options) => agent::run(&host, options),
        Command::Boot => boot(&host),
        Command::Load {
            name,
            options_of: Some(pid),
            ..
        } => load::load_for_rule(&host, &name, pid),
        Command::Load { name, options, .. } => load::load(&host, &name, &options),
        Command::Unload { name } => load::unload(&host, &name),
        Command::Prepare { release, kdir } => dkms::prepare(&host, &release, &kdir),
        Command::Build { release, kdir } => build::settings(&host).and_then(|settings| {
            build::Build::new(&host, &settings, &release, Some(&kdir))?.in_place()
        }),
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
fn boot(host: &Host) -> Result<(), Diagnostic> {
    let release = host.running_kernel()?;
    if let Err(refusal) = dkms::sync(host, Caller::Automatic, slice::from_ref(&release)) {
        eprintln!("{refusal}");
    }
    if load::installed_name().is_none() {
        if let Some(reason) = why_none_is_needed(host, &release) {
            eprintln!("rs_peermem: {reason}, so there is nothing to load");
            return Ok(());
        }
    }
    load::load(host, "rs_peermem", &[]).inspect_err(|_| print_findings(host))
}

fn why_none_is_needed(host: &Host, release: &str) -> Option<&'static str> {
    if !dkms::is_installed(host) {
        return Some("only the tools are installed");
    }
    let driver = GpuDriver::find(host, &Modules::of(host, release), None);
    matches!(driver, Err(NoDriver::LacksNvP2p(_))).then_some("the GPU driver has no nv-p2p")
}

/// For the journal.
fn print_findings(host: &Host) {
    let facts = Facts::gather(host);
    for finding in Diagnosis::of(&Topology::of(&facts), Demands::default()).findings {
        eprintln!("{}", finding.without_code());
    }
}
