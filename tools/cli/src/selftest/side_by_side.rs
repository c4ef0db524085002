// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `selftest --compare`: two saved results, such as those under nvidia-peermem and rs_peermem.

use crate::output::{self, Page};
use anyhow::{Context, Result};
use itertools::Itertools;
use rs_peermem_host::bytes;
use rs_peermem_selftest::outcome::{Figures, Outcome};
use rs_peermem_selftest::report::{Report, Test};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::process::ExitCode;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// Two runs on one node differ by less than these factors. A first registration varies most.
const MAX_BANDWIDTH_LOSS: u64 = 2;
const MAX_REGISTRATION_LOSS: u64 = 10;
/// A real pin takes about this long, so a shorter time is no measure.
const MIN_MICROSECONDS: u64 = 1000;

/// The exit status says whether the second is as good as the first.
pub fn run(first: &Path, second: &Path) -> Result<ExitCode> {
    let reports = [read(first)?, read(second)?];
    let row = |title: String, cells: [String; 2]| [vec![title], cells.into()].concat();
    let of_each = |title: &str, cell: fn(&Report) -> Option<String>| {
        let cells = reports.each_ref().map(cell);
        row(title.into(), cells.map(|it| it.unwrap_or("none".into())))
    };
    let paths = [first, second].map(|path| path.display().to_string());
    let mut rows = vec![
        row(String::new(), paths),
        of_each("client", |it| it.clients.first().cloned()),
        of_each("rs_peermem backend", |it| it.rs_peermem_backend.clone()),
        of_each("kernel", |it| it.kernel.clone()),
        of_each("GPU driver", |it| it.driver_version.clone()),
        of_each("transfer", |it| Some(bytes(it.transfer_bytes.into()))),
    ];

    let name = |test: &Test| format!("{}  {}", test.title(), test.route.name());
    let mut regressions = Vec::new();
    let has_one_size = reports[0].transfer_bytes == reports[1].transfer_bytes;
    let tests = reports.iter().flat_map(|report| &report.run.tests);
    let tried = tests.filter(|test| test.outcome.skip().is_none());
    for test in tried.unique_by(|test| name(test)) {
        let both = reports
            .each_ref()
            .map(|it| it.run.tests.iter().find(|other| name(other) == name(test)));
        let worse = regression(both, has_one_size).map(|how| format!("{}: {how}", name(test)));
        regressions.extend(worse);
        rows.push(row(name(test), both.map(cell)));
    }

    let mut page = Page::default();
    page.table(&rows);
    page.line("");
    page.line(
        "Each cell: writes, reads, and the registration of the aligned and of the large region.",
    );
    let [before, after] = reports.each_ref().map(|report| &report.run);
    let is_idle = after.tests.is_empty() || regressions.is_empty() && !before.has_moved_gpu_data();
    let is_well = if is_idle {
        page.line("There is nothing to compare, since a run moved no GPU memory.");
        None
    } else if !regressions.is_empty() {
        page.line("These are worse in the second:");
        page.lines(regressions);
        Some(false)
    } else if !has_one_size {
        page.line("The runs have different values of --size, so their speeds cannot be compared.");
        None
    } else {
        page.line("No test has stopped passing, or has become much slower.");
        Some(true)
    };
    page.print().map(|()| output::exit_status(is_well).into())
}

/// How a test is worse in the second run, if it is.
fn regression([before, after]: [Option<&Test>; 2], has_one_size: bool) -> Option<String> {
    match [before, after].map(|test| test.map(|test| &test.outcome)) {
        [Some(Outcome::Passed(before)), Some(Outcome::Passed(after))] => {
            slowdown(before, after).filter(|_| has_one_size)
        }
        [Some(Outcome::Passed(_)), _] | [_, Some(Outcome::Failed { .. })] => {
            Some(after.map_or("not run".into(), Test::result))
        }
        _ => None,
    }
}

fn slowdown(before: &Figures, after: &Figures) -> Option<String> {
    for ((transfers, was), (_, is)) in before.rates().into_iter().zip(after.rates()) {
        if is < was / MAX_BANDWIDTH_LOSS {
            let [was, is] = [was, is].map(bytes);
            return Some(format!("{transfers} fell from {was}/s to {is}/s"));
        }
    }
    let aligned = (before.register_microseconds, after.register_microseconds);
    let large = before
        .large_register_microseconds
        .zip(after.large_register_microseconds);
    let mut times = [aligned].into_iter().chain(large);
    let (was, is) =
        times.find(|(was, is)| is / MAX_REGISTRATION_LOSS > MIN_MICROSECONDS.max(*was))?;
    Some(format!("a registration rose from {was} us to {is} us"))
}

fn read(path: &Path) -> Result<Report> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_reader(BufReader::new(file).take(MAX_FILE_BYTES))
        .with_context(|| format!("{} is not what `selftest --json` prints", path.display()))
}

fn cell(test: Option<&Test>) -> String {
    match test.map(|test| &test.outcome) {
        Some(Outcome::Passed(figures)) => format!(
            "{}/s, {}/s, {} us, {}",
            bytes(figures.write_bytes_per_second),
            bytes(figures.read_bytes_per_second),
            figures.register_microseconds,
            figures
                .large_register_microseconds
                .map_or("-".into(), |time| format!("{time} us"))
        ),
        Some(Outcome::Failed { .. }) => "FAILED".into(),
        Some(Outcome::Skipped(_)) => "skipped".into(),
        None => "not run".into(),
    }
}
