// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the packages' hooks, the modprobe rules and the boot unit run.

#![forbid(unsafe_code)]

mod agent;
mod boot;
mod build;
mod command;
mod dkms;
mod explain;
mod load;
mod module_options;

use clap::Parser;
use dkms::Caller;
use rs_peermem_host::Host;
use rustix::fs::Mode;
use std::process::ExitCode;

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
    Boot {
        /// Do nothing if a client is loaded; for the unit's reload
        #[arg(long)]
        again: bool,
    },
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
    Build {
        release: String,
        kdir: String,
        /// What DKMS adds for a kernel that clang built. The build makes that choice itself
        #[arg(value_name = "NAME=VALUE")]
        variables: Vec<String>,
    },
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
        Command::Boot { again } => boot::run(&host, again),
        Command::Load {
            name,
            options_of: Some(pid),
            ..
        } => load::load_for_rule(&host, &name, pid),
        Command::Load { name, options, .. } => load::load(&host, &name, &options),
        Command::Unload { name } => load::unload(&host, &name),
        Command::Prepare { release, kdir } => dkms::prepare(&host, &release, &kdir),
        Command::Build { release, kdir, .. } => build::settings(&host).and_then(|settings| {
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
