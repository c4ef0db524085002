// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem`: says why GPUDirect RDMA does not work on a host, and how to fix that.

mod arguments;
mod compare;
mod container;
mod doctor;
mod metrics;
mod output;
mod run;
mod selftest;
mod snapshot;
mod status;
mod topo;
mod values;

use arguments::{Arguments, Command};
use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Doctor(options) => doctor::run(&options),
        Command::Snapshot(options) => snapshot::run(&options),
        Command::Compare(options) => compare::run(&options),
        Command::Topo(options) => topo::run(&options),
        Command::Status(options) => status::run(&options),
        Command::Selftest(options) => selftest::run(&options),
        Command::Run { command } => run::run(&command),
        Command::ContainerHook { root } => container::run(root),
        Command::Generate { dir } => arguments::generate(&dir),
    };
    result.unwrap_or_else(|error| {
        output::progress(&format!("error: {error:#}"));
        output::COULD_NOT_TELL.into()
    })
}
