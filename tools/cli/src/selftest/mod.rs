// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem selftest`.

mod side_by_side;
mod summary;

use crate::arguments;
use crate::output::{self, Page};
use anyhow::Result;
use rs_peermem_doctor::routes::Route;
use rs_peermem_doctor::topology::Topology;
use rs_peermem_host::facts::Facts;
use rs_peermem_host::Host;
use rs_peermem_selftest::report::Report;
use rs_peermem_selftest::{slurm, Options, Partner, Registration, Requirement};
use std::process::ExitCode;

pub fn run(arguments: &arguments::Selftest) -> Result<ExitCode> {
    if let [first, second] = &arguments.compare[..] {
        return side_by_side::run(&[first.clone(), second.clone()]);
    }
    let options = Options {
        gpu: arguments.gpu.clone(),
        nic: arguments.nic.clone(),
        gid_index: arguments.gid_index,
        size: arguments.size,
        timeout: arguments.timeout,
        min_bandwidth: arguments.min_bandwidth,
        required: arguments
            .require
            .iter()
            .map(|route| requirement(route.get()))
            .collect(),
        nearest_nics: Topology::of(&Facts::of_running_system(&Host::new("/"))).nearest_by_gpu(),
        progress: output::progress,
    };
    if arguments.slurm {
        let Some(summary) = slurm::run(&options, arguments.port) else {
            return Ok(exit_now(0));
        };
        match (arguments.json, &summary.error) {
            (true, _) => output::json(&summary)?,
            (false, None) => summary::page(&summary).print()?,
            (false, Some(error)) => output::progress(&format!("error: {error}")),
        }
        return Ok(exit_now(exit_status(summary.verdict())));
    }

    let partner = match (arguments.listen.clone(), arguments.connect.clone()) {
        (Some(place), _) => Partner::Caller { place },
        (_, Some(place)) => Partner::Listener { place },
        _ => Partner::Itself,
    };
    let report = rs_peermem_selftest::run(&options, partner);
    match arguments.json {
        true => output::json(&report)?,
        false => page(&report).print()?,
    }
    if let Some(error) = &report.run.error {
        output::progress(&format!("error: {error}"));
    }
    Ok(match report.run.timed_out {
        true => exit_now(exit_status(report.verdict())),
        false => exit_status(report.verdict()).into(),
    })
}

fn requirement(route: Route) -> Requirement {
    let any_of: &[Registration] = match route {
        Route::PeerMemory => &[Registration::PeerMemory],
        Route::DmaBuf => &[Registration::Cuda, Registration::Module],
        Route::HostMemory => &[Registration::Host],
    };
    Requirement {
        name: route.name(),
        any_of,
    }
}

fn exit_status(is_well: Option<bool>) -> u8 {
    is_well.map_or(output::COULD_NOT_TELL, |is_well| u8::from(!is_well))
}

/// An ordinary exit would wait in CUDA's handlers for a thread that is stuck in a driver.
fn exit_now(status: u8) -> ExitCode {
    // SAFETY: This has no precondition.
    unsafe { libc::_exit(status.into()) }
}

fn page(report: &Report) -> Page {
    let (far, shown): (Vec<_>, Vec<_>) = report.run.tests.iter().partition(|test| test.is_far);
    let rows = shown
        .iter()
        .map(|test| vec![test.title(), test.route.name().into(), test.result()]);
    let mut page = Page::default();
    page.table(&rows.collect::<Vec<_>>());
    if !far.is_empty() {
        page.line("Each GPU was tried only with its nearest NICs. --nic tries another.");
    }
    report.run.unmet.iter().for_each(|line| page.line(line));
    let has_passed_any = report
        .run
        .tests
        .iter()
        .any(|test| test.outcome.has_passed());
    match (report.passed, report.run.timed_out, report.run.has_failed()) {
        _ if report.run.error.is_some() => {}
        (true, ..) => page.line("Every byte was right."),
        (_, true, _) => page.line("The time limit ran out; --timeout raises it."),
        (_, _, true) => page.line("Some tests failed."),
        _ if has_passed_any => page.line(
            "Only host memory could be tested. If that is all you need, add --require host-memory.",
        ),
        _ => page.line("No test of GPU memory could be tried; see rs-peermem doctor."),
    }
    page
}
