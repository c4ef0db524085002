// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make bench`: has a guest count, in each runtime, and writes a table and a plot.

use crate::host::Host;
use crate::machine::COUNTING;
use crate::suite::{NEWEST, STOCK};
use crate::task::{outside, CACHE};
use anyhow::{Context, Result};
use plotters::prelude::*;
use std::collections::HashMap;
use std::path::Path;
use xshell::Shell;

const PAGE: u64 = 64 << 10;
const SIZES: [(u64, &str); 4] = [
    (PAGE, "64 KiB"),
    (2 << 20, "2 MiB"),
    (64 << 20, "64 MiB"),
    (1 << 30, "1 GiB"),
];
const LAYOUTS: [&str; 2] = ["contiguous", "scattered"];
const FLOOR: &str = "floor";
const THEIRS: &str = "nvidia-peermem";
const OURS: &str = "rs_peermem";

/// One guest's figures, by layout, size, subject and key.
struct Figures {
    title: String,
    values: HashMap<String, u64>,
}

impl Figures {
    fn parse(title: String, said: &str) -> Result<Self> {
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
        Ok(Self { title, values })
    }

    fn get(&self, layout: &str, size: u64, subject: &str, key: &str) -> u64 {
        self.values[&format!("{layout} {size} {subject} {key}")]
    }

    fn ratio(&self, layout: &str, size: u64, subject: &str) -> f64 {
        self.ratio_of("instructions", layout, size, subject)
    }

    fn ratio_of(&self, key: &str, layout: &str, size: u64, subject: &str) -> f64 {
        let [ours, theirs] = [subject, THEIRS].map(|it| self.get(layout, size, it, key));
        ours as f64 / theirs as f64
    }

    fn table(&self) -> String {
        let mut text = format!(
            "### {}\n\nPairs are {THEIRS} / {OURS}.\n\n\
             | Layout | Size | Floor | Instructions | Ratio | nv-p2p calls | Lock trips | Segments | Bytes | Lean get: ratio (floor) |\n\
             |---|---|--:|--:|--:|--:|--:|--:|--:|--:|\n",
            self.title
        );
        for (layout, (size, label)) in LAYOUTS.iter().flat_map(|it| SIZES.map(|size| (it, size))) {
            let get = |subject, key| grouped(self.get(layout, size, subject, key));
            let pair = |key| format!("{} / {}", get(THEIRS, key), get(OURS, key));
            text += &format!(
                "| {layout} | {label} | {} | {} | {:.2} | {} | {:.2} ({:.2}) |\n",
                get(FLOOR, "instructions"),
                pair("instructions"),
                self.ratio(layout, size, OURS),
                ["calls", "trips", "segments", "bytes"]
                    .map(pair)
                    .join(" | "),
                self.ratio_of("lean", layout, size, OURS),
                self.ratio_of("lean", layout, size, FLOOR)
            );
        }
        let get = |key| self.get(LAYOUTS[0], PAGE, OURS, key) as f64;
        let crowded = get("crowded") / get("instructions");
        text + &format!(
            "\nWith 10,000 regions live, a cycle of 64 KiB costs {crowded:.2} of one with none.\n"
        )
    }
}

fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

fn plot(all: &[Figures], path: &Path) -> Result<()> {
    let canvas = SVGBackend::new(path, (900, 360)).into_drawing_area();
    canvas.fill(&WHITE)?;
    for (area, figures) in canvas.split_evenly((1, all.len())).iter().zip(all) {
        let mut chart = ChartBuilder::on(area)
            .caption(&figures.title, ("sans-serif", 15))
            .margin(20)
            .x_label_area_size(25)
            .y_label_area_size(50)
            .build_cartesian_2d(0..SIZES.len() - 1, 0.0..1.0)?;
        chart
            .configure_mesh()
            .max_light_lines(1)
            .x_label_formatter(&|index| SIZES[*index].1.into())
            .y_desc(format!("Instructions, where {THEIRS}'s are 1"))
            .draw()?;
        let lines = [
            (OURS, LAYOUTS[0], BLUE),
            (OURS, LAYOUTS[1], RED),
            (FLOOR, LAYOUTS[0], BLACK),
        ];
        for (subject, layout, colour) in lines {
            let points = SIZES
                .iter()
                .map(|(size, _)| figures.ratio(layout, *size, subject));
            chart
                .draw_series(LineSeries::new(points.enumerate(), colour.filled()).point_size(3))?
                .label(format!("{subject}, {layout}"))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::LowerRight)
            .background_style(WHITE)
            .draw()?;
    }
    Ok(canvas.present()?)
}

pub fn run() -> Result<()> {
    let sh = Shell::new()?;
    let mut all = Vec::new();
    for spec in [STOCK, NEWEST] {
        let host = Host::set_up(&spec)?;
        COUNTING.build(&host)?;
        let said = COUNTING.run(&host, COUNTING.scenarios(&spec)?)?;
        all.push(Figures::parse(
            format!("Linux {}, {} runtime", spec.series, spec.runtime),
            &said,
        )?);
    }

    let dir = sh.create_dir(Path::new(CACHE).join("bench"))?;
    let table = all
        .iter()
        .map(Figures::table)
        .collect::<Vec<_>>()
        .join("\n");
    sh.write_file(dir.join("bench.md"), &table)?;
    plot(&all, &dir.join("bench.svg"))?;
    println!(
        "\n{table}\nThat table and its plot are in {}",
        outside(&dir)
    );
    Ok(())
}
