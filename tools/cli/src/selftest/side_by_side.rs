// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `selftest --compare`: two saved results, such as those under nvidia-peermem and rs_peermem.

use crate::output::Page;
use anyhow::{Context, Result};
use rs_peermem_host::bytes;
use rs_peermem_selftest::outcome::Outcome;
use rs_peermem_selftest::report::{Report, Test};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Exits with 1 if a test that passed in the first does not pass in the second.
pub fn run([first, second]: &[PathBuf; 2]) -> Result<ExitCode> {
    let reports = [read(first)?, read(second)?];
    let row = |title: String, cells: [String; 2]| [vec![title], cells.into()].concat();
    let of_each = |title: &str, cell: fn(&Report) -> Option<String>| {
        row(
            title.into(),
            reports
                .each_ref()
                .map(|it| cell(it).unwrap_or("none".into())),
        )
    };
    let mut rows = vec![
        row(
            String::new(),
            [first, second].map(|path| path.display().to_string()),
        ),
        of_each("client", |it| it.clients.first().cloned()),
        of_each("rs_peermem backend", |it| it.rs_peermem_backend.clone()),
        of_each("kernel", |it| it.kernel.clone()),
        of_each("GPU driver", |it| it.driver_version.clone()),
        of_each("transfer", |it| Some(bytes(it.transfer_bytes.into()))),
    ];

    let name = |test: &Test| format!("{}  {}", test.title(), test.route.name());
    let (mut names, mut regressions) = (Vec::new(), Vec::new());
    let tests = reports.iter().flat_map(|report| &report.run.tests);
    for test in tests.filter(|test| !matches!(test.outcome, Outcome::Skipped { .. })) {
        if names.contains(&name(test)) {
            continue;
        }
        let both = reports
            .each_ref()
            .map(|it| it.run.tests.iter().find(|other| name(other) == name(test)));
        let [before, after] = both.map(|test| test.is_some_and(|test| test.outcome.has_passed()));
        if before && !after {
            let result = both[1].map_or("not run".into(), Test::result);
            regressions.push(format!("{}: {result}", name(test)));
        }
        rows.push(row(name(test), both.map(cell)));
        names.push(name(test));
    }

    let mut page = Page::default();
    page.table(&rows);
    page.line("");
    page.line(
        "Each cell: writes, reads, and the registration of the aligned and of the large region.",
    );
    page.line(match regressions.is_empty() {
        true => "No test that passed in the first has stopped passing.",
        false => "These passed in the first, and not in the second:",
    });
    regressions.iter().for_each(|line| page.line(line));
    page.print()
        .map(|()| u8::from(!regressions.is_empty()).into())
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
        Some(Outcome::Skipped { .. }) => "skipped".into(),
        None => "not run".into(),
    }
}
