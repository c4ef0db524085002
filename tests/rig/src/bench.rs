// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make bench`: has a guest count, over NVIDIA's nv-p2p code, and writes the figures into the
//! manual.

use crate::manual::{self, Section};
use crate::scenarios;
use crate::testbeds::BENCH;
use anyhow::{Context, Result};
use check::command::{self, step};
use plotters::prelude::*;
use std::collections::HashMap;
use std::path::Path;
use xshell::{cmd, Shell};

const PAGE_OF_MANUAL: &str = "performance.md";
const PAGE: u64 = 64 << 10;
/// Each is a label, a size and a number of NICs.
type Case = (&'static str, u64, u64);
const CASES: [Case; 5] = [
    ("64 KiB", PAGE, 1),
    ("2 MiB", 2 << 20, 1),
    ("64 MiB", 64 << 20, 1),
    ("1 GiB", 1 << 30, 1),
    ("1 GiB, 8 NICs", 1 << 30, 8),
];
const MUTEX_CASES: [Case; 4] = [
    CASES[2],
    ("256 MiB", 256 << 20, 1),
    CASES[3],
    ("4 GiB", 4 << 30, 1),
];
const PIECES_CASES: [Case; 3] = [
    ("10 GiB", 10 << 30, 1),
    ("20 GiB", 20 << 30, 1),
    ("40 GiB", 40 << 30, 1),
];
const KINDS: [&str; 2] = ["persistent", "callback"];
/// Each is a kind of pin and a layout of the pages.
const SERIES: [&str; 4] = [
    "persistent contiguous",
    "persistent scattered",
    "callback contiguous",
    "callback scattered",
];
const FLOOR: &str = "floor";
const THEIRS: &str = "nvidia-peermem";
const OURS: &str = "rs_peermem";

/// The guest's figures, by series, case, subject and key.
struct Figures(HashMap<String, u64>);

impl Figures {
    fn parse(said: &str) -> Result<Self> {
        let mut values = HashMap::new();
        for line in said.lines() {
            let (pairs, row): (Vec<_>, Vec<_>) =
                line.split_whitespace().partition(|word| word.contains('='));
            for (key, value) in pairs.iter().filter_map(|pair| pair.split_once('=')) {
                values.insert(
                    format!("{} {key}", row.join(" ")),
                    value.parse().context(line.to_owned())?,
                );
            }
        }
        Ok(Self(values))
    }

    fn get(&self, series: &str, (_, size, nics): Case, subject: &str, key: &str) -> u64 {
        self.0[&format!("{series} {size} {nics} {subject} {key}")]
    }

    /// Of rs_peermem's figure to nvidia-peermem's.
    fn ratio(&self, series: &str, case: Case, key: &str) -> f64 {
        let [ours, theirs] = [OURS, THEIRS].map(|it| self.get(series, case, it, key));
        ours as f64 / theirs as f64
    }

    fn tables(&self) -> String {
        let mut work = String::from(
            "| Pin | Layout | Case | Floor | Instructions | Ratio | nv-p2p calls | RM lock trips | Pins per page |\n\
             |---|---|---|--:|--:|--:|--:|--:|--:|\n",
        );
        let mut memory = String::from(
            "| Pin | Layout | Case | Segments per region | Kernel memory, bytes | Ratio |\n\
             |---|---|---|--:|--:|--:|\n",
        );
        // The plot has the other cases with scattered pages.
        let rows = SERIES
            .iter()
            .flat_map(|series| CASES.map(|case| (series, case)));
        for (series, case) in
            rows.filter(|(series, case)| series.ends_with("contiguous") || case.2 > 1)
        {
            let ((label, size, _), columns) = (case, series.replace(' ', " | "));
            let get = |subject, key| self.get(series, case, subject, key);
            let pair = |key| [THEIRS, OURS].map(|it| grouped(get(it, key))).join(" / ");
            let ratio = |key| self.ratio(series, case, key);
            let pins = |subject| (get(subject, "pages") * PAGE) as f64 / size as f64;
            work += &format!(
                "| {columns} | {label} | {} | {} | {:.2} | {} | {} | {:.0} / {:.3} |\n",
                grouped(get(FLOOR, "instructions")),
                pair("instructions"),
                ratio("instructions"),
                pair("calls"),
                pair("trips"),
                pins(THEIRS),
                pins(OURS),
            );
            memory += &format!(
                "| {columns} | {label} | {} | {} | {:.2} |\n",
                pair("segments"),
                pair("bytes"),
                ratio("bytes")
            );
        }
        let slowdowns = [SERIES[0], SERIES[2]].map(|series| {
            let get = |case, key| self.get(series, case, OURS, key) as f64;
            CASES.map(|case| get(case, "crowded") / get(case, "instructions"))
        });
        let worst = slowdowns.into_iter().flatten().fold(0.0, f64::max);
        format!(
            "Pairs are {THEIRS} / {OURS}.\n\n{work}\n{memory}\nWith 10,000 other regions live, \
             a cycle takes at most {worst:.2} times the instructions that it takes with none.\n\n{}\n{}",
            self.mutex_table(),
            self.pieces_table(),
        )
    }

    fn mutex_table(&self) -> String {
        let mut table = String::from(
            "| Pin | Size | Instructions under the core's mutex | Share |\n|---|---|--:|--:|\n",
        );
        for (kind, case) in KINDS
            .iter()
            .flat_map(|it| MUTEX_CASES.map(|case| (it, case)))
        {
            let series = format!("{kind} mutex");
            let pair =
                [THEIRS, OURS].map(|it| grouped(self.get(&series, case, it, "instructions")));
            let share = 100.0 * self.ratio(&series, case, "instructions");
            table += &format!(
                "| {kind} | {} | {} | {share:.2}% |\n",
                case.0,
                pair.join(" / ")
            );
        }
        table
    }

    fn pieces_table(&self) -> String {
        let mut table = String::from(
            "| Client | In 20 MiB pieces | nv-p2p calls | Instructions per piece | Kernel memory per piece, bytes |\n\
             |---|---|--:|--:|--:|\n",
        );
        for (kind, case) in KINDS
            .iter()
            .flat_map(|it| PIECES_CASES.map(|case| (it, case)))
        {
            let get = |key| self.get(&format!("{kind} pieces"), case, OURS, key);
            let pieces = case.1 / (20 << 20);
            table += &format!(
                "| {kind} | {}, {} pieces | {} | {} | {} |\n",
                case.0,
                grouped(pieces),
                grouped(get("calls")),
                grouped(get("instructions") / pieces),
                grouped(get("bytes") / pieces),
            );
        }
        table
    }
}

fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

fn plot(figures: &Figures, path: &Path) -> Result<()> {
    let canvas = SVGBackend::new(path, (640, 360)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .margin(20)
        .margin_right(50)
        .x_label_area_size(25)
        .y_label_area_size(50)
        .build_cartesian_2d(0..CASES.len() - 1, 0.0..1.0)?;
    chart
        .configure_mesh()
        .max_light_lines(1)
        .x_label_formatter(&|index| CASES[*index].0.into())
        .y_desc(format!("Instructions, where {THEIRS}'s are 1"))
        .draw()?;
    for (series, colour) in SERIES.into_iter().zip([BLUE, RED, CYAN, MAGENTA]) {
        let points = CASES.map(|case| figures.ratio(series, case, "instructions"));
        let points = points.into_iter().enumerate();
        chart
            .draw_series(LineSeries::new(points, colour.filled()).point_size(3))?
            .label(series)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::LowerLeft)
        .background_style(WHITE)
        .draw()?;
    Ok(canvas.present()?)
}

pub fn run() -> Result<()> {
    let (sh, host) = (Shell::new()?, BENCH.machine.build(&BENCH.host)?);
    let figures = Figures::parse(&BENCH.machine.run(&host, &scenarios::on(&BENCH)?)?)?;

    let source = format!("From `make bench`, on commit {}.", manual::commit()?);
    Section::of(PAGE_OF_MANUAL, "make bench")?
        .replace(&format!("{source} {}", figures.tables()))?;
    plot(&figures, &manual::path("bench.svg"))?;

    let costs = step("cargo bench", || {
        command::run(cmd!(
            sh,
            "cargo bench --quiet --locked --package rs-peermem --bench costs"
        ))
    })?;
    let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
    let cpu = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name"))
        .unwrap_or_default()
        .trim_start_matches([' ', '\t', ':']);
    let cores = std::thread::available_parallelism()?;
    Section::of(PAGE_OF_MANUAL, "cargo bench")?
        .replace(&format!("{source} {cores} cores of: {cpu}.\n\n{costs}"))?;
    println!("The figures are in Documentation/{PAGE_OF_MANUAL}");
    Ok(())
}
