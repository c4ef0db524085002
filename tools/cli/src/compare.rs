// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem compare`. The text fits a screen, however large the fleet is.

use crate::arguments;
use crate::output::{self, Page};
use anyhow::Result;
use rs_peermem_doctor::compare::{Common, Comparison, Damaged, Type};
use rs_peermem_doctor::ignore::Ignore;
use rs_peermem_doctor::root;
use rs_peermem_host::facts::Facts;
use rs_peermem_host::{group, node_list};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

const MAX_DIFFERENCES: usize = 14;
/// Of the types, and of the damaged snapshots.
const MAX_OTHERS: usize = 3;
const NODES_WIDTH: usize = 32;
/// For nodes that have a line to themselves, after its first words.
const LINE_WIDTH: usize = 72;

#[derive(Serialize)]
struct Outlier<'a> {
    node: &'a str,
    fact: String,
    value: String,
    usual: String,
}

#[derive(Serialize)]
struct Report<'a> {
    schema: u32,
    nodes: usize,
    outliers: Vec<Outlier<'a>>,
    damaged: &'a [Damaged],
    types: &'a [Type],
    common: &'a [Common],
    oldest: Option<String>,
    newest: Option<String>,
    stale: Vec<&'a str>,
}

pub fn run(options: &arguments::Compare) -> Result<ExitCode> {
    let baseline = root::baseline(options.baseline.as_deref())?;
    let no_facts = Facts::default();
    let ignore = Ignore::parse(&options.ignore, baseline.as_ref().unwrap_or(&no_facts))?;
    let comparison = Comparison::of(&options.paths, baseline.as_ref(), &ignore)?;
    let (times, verdict) = (&comparison.taken_at, comparison.verdict(options.nodes));
    let newest = times.last().map(|(time, _)| *time);

    let outliers = comparison.outliers.iter();
    let outliers = outliers.map(|(node, difference)| Outlier {
        node,
        fact: difference.fact.to_string(),
        value: difference.value.to_string(),
        usual: difference.usual.to_string(),
    });
    let report = Report {
        schema: 1,
        nodes: comparison.nodes,
        outliers: outliers.collect(),
        damaged: &comparison.damaged,
        types: &comparison.types,
        common: &comparison.common,
        oldest: times.first().map(|(time, _)| output::time(*time)),
        newest: newest.map(output::time),
        stale: comparison.stale().collect(),
    };
    match options.json {
        true => output::json(&report)?,
        false => report.page(options.nodes, verdict).print()?,
    }
    Ok(output::exit_status(verdict).into())
}

/// The nodes as ranges, cut short after `width` characters.
fn ranges<'a, T: AsRef<str> + 'a>(nodes: impl IntoIterator<Item = &'a T>, width: usize) -> String {
    let nodes: BTreeSet<&str> = nodes.into_iter().map(T::as_ref).collect();
    let first = |count| node_list::fold(nodes.iter().copied().take(count));
    let all = first(nodes.len());
    if all.len() <= width || nodes.len() == 1 {
        return all;
    }
    let cut = |count| format!("{} and {} more", first(count), nodes.len() - count);
    let longer = (2..nodes.len().min(width)).map(cut);
    longer
        .take_while(|text| text.len() <= width)
        .last()
        .unwrap_or(cut(1))
}

impl Report<'_> {
    fn page(&self, expected_nodes: Option<usize>, verdict: Option<bool>) -> Page {
        let mut page = Page::default();
        let odd: BTreeSet<&str> = self.outliers.iter().map(|it| it.node).collect();
        page.line(match odd.len() {
            0 if verdict.is_none() => format!(
                "Cannot tell whether all is well. No difference was found among the {} that could \
                 be read.",
                self.nodes
            ),
            0 => format!("None of {} nodes differs.", self.nodes),
            count => format!(
                "{count} of {} nodes differ: {}",
                self.nodes,
                ranges(&odd, LINE_WIDTH)
            ),
        });
        if self.types.len() > 1 {
            for kind in self.types.iter().take(MAX_OTHERS) {
                let Type { gpus, nics, .. } = kind;
                let model = kind.gpu_model.as_deref().unwrap_or("GPU");
                let mut nodes = ranges(&kind.nodes, NODES_WIDTH);
                if kind.nodes.len() == 1 {
                    nodes += ", which has no like node";
                }
                page.line(format!(
                    "Type with {gpus} x {model} and {nics} NICs: {nodes}"
                ));
            }
            more(&mut page, self.types.len(), MAX_OTHERS, "types");
        }
        for common in self.common.iter().take(MAX_OTHERS) {
            let nodes = match common.nodes.len() == self.nodes {
                true => "Every node has".into(),
                false => format!("All of {} have", ranges(&common.nodes, NODES_WIDTH)),
            };
            page.line(format!("{nodes} {}: {}", common.code, common.summary));
        }
        more(&mut page, self.common.len(), MAX_OTHERS, "common faults");
        self.add_differences(&mut page);
        self.add_gaps(&mut page, expected_nodes);
        page
    }

    /// What was not compared, or may be out of date.
    fn add_gaps(&self, page: &mut Page, expected_nodes: Option<usize>) {
        for damaged in self.damaged.iter().take(MAX_OTHERS) {
            page.line(format!("Left out {}: {}", damaged.node, damaged.reason));
        }
        if let Some(rest @ [_, ..]) = self.damaged.get(MAX_OTHERS..) {
            let nodes = ranges(rest.iter().map(|it| &it.node), LINE_WIDTH);
            page.line(format!("Also left out: {nodes}"));
        }
        let found = self.nodes + self.damaged.len();
        if let Some(expected) = expected_nodes.filter(|expected| *expected > found) {
            let missing = expected - found;
            page.line(format!("{missing} of {expected} nodes have no snapshot."));
        }
        if let Some((oldest, newest)) = self.oldest.as_ref().zip(self.newest.as_ref()) {
            page.line(format!(
                "The snapshots were taken from {oldest} to {newest}."
            ));
        }
        if !self.stale.is_empty() {
            let nodes = ranges(&self.stale, NODES_WIDTH);
            page.line(format!("Over an hour older than the newest: {nodes}"));
        }
    }

    fn add_differences(&self, page: &mut Page) {
        let outliers = self.outliers.iter();
        let alike = group(outliers.map(|it| ([&it.fact, &it.value, &it.usual], it.node)));
        // Each node gets a row before any gets a second, so that one sick node hides no other.
        let mut rows: Vec<_> = alike.into_iter().collect();
        rows.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
        let mut rows_of: BTreeMap<Vec<&str>, usize> = BTreeMap::new();
        let mut turn = |nodes: &Vec<_>| {
            *rows_of
                .entry(nodes.clone())
                .and_modify(|it| *it += 1)
                .or_default()
        };
        let mut rows: Vec<_> = rows.into_iter().map(|row| (turn(&row.1), row)).collect();
        let total = rows.len();
        rows.sort_by_key(|(turn, _)| *turn);
        rows.truncate(MAX_DIFFERENCES);
        rows.sort_by(|(_, a), (_, b)| a.1.cmp(&b.1));

        let cells = rows.iter().map(|(_, ([fact, value, usual], nodes))| {
            [&ranges(nodes, NODES_WIDTH), fact, value, usual].map(String::clone)
        });
        page.section(["NODES", "FACT", "VALUE", "USUAL"], cells);
        more(page, total, MAX_DIFFERENCES, "differences");
    }
}

fn more(page: &mut Page, total: usize, shown: usize, what: &str) {
    if let rest @ 1.. = total.saturating_sub(shown) {
        page.line(format!("And {rest} more {what}. --json lists all."));
    }
}
