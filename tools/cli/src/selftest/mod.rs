// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem selftest`.

mod side_by_side;
mod summary;

use crate::arguments;
use crate::output::{self, exit_status, Page};
use anyhow::Result;
use itertools::Itertools;
use rs_peermem_doctor::topology::Topology;
use rs_peermem_host::facts::Facts;
use rs_peermem_host::Host;
use rs_peermem_selftest::report::{Report, Tally};
use rs_peermem_selftest::{slurm, Options, Partner, Quality};
use std::process::ExitCode;
use std::time::Instant;

const ALL_RIGHT: &str = "Every byte that was moved was right.";

pub fn run(arguments: &arguments::Selftest) -> Result<ExitCode> {
    if let [first, second] = &arguments.compare[..] {
        return side_by_side::run(first, second);
    }
    let start = Instant::now();
    let facts = Facts::of_running_system(&Host::new("/"));
    let limits = facts.system.memlock.as_ref();
    let options = Options {
        start,
        memlock: limits.and_then(|limits| limits.get("self").copied()),
        quality: Quality {
            traffic_class: arguments.traffic_class,
            service_level: arguments.service_level,
        },
        gpu: arguments.gpu.clone(),
        nic: arguments.nic.clone(),
        gid_index: arguments.gid_index,
        size: arguments.size,
        timeout: arguments.timeout,
        min_bandwidth: arguments.min_bandwidth,
        required: arguments.require.iter().map(|route| route.get()).collect(),
        nearest_nics: Topology::of(&facts).nearest_by_gpu(),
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
        true => exit_now(exit_status(report.run.verdict())),
        false => exit_status(report.run.verdict()).into(),
    })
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
    page.lines(&report.run.unmet);
    let (run, tally) = (&report.run, Tally::of(report.run.tests.iter()));
    let verdict = match run.verdict() {
        _ if run.tests.is_empty() && !run.timed_out => return page,
        Some(true) => ALL_RIGHT,
        _ if run.timed_out => "The time limit ran out; --timeout raises it.",
        _ if run.has_failed() => "Some tests failed.",
        _ if run.obstacle().is_some() => "Some tests could not run.",
        _ if !tally.passed.is_empty() => {
            "Only host memory could be tested. If that is all you need, add --require host-memory."
        }
        _ => "No test of GPU memory could be tried; see rs-peermem doctor.",
    };
    page.line(last_line(verdict, &tally));
    page
}

fn last_line(verdict: &str, tally: &Tally) -> String {
    let mut line = verdict.to_owned();
    for (title, routes) in [
        ("Failed", &tally.failed),
        ("Passed", &tally.passed),
        ("Not tried", &tally.not_tried),
    ] {
        if !routes.is_empty() {
            let names = routes.iter().map(|route| route.name()).join(", ");
            line += &format!(" {title}: {names}.");
        }
    }
    line
}
