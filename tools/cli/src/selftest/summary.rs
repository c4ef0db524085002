// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The report of `selftest --slurm`, as text.

use super::{last_line, ALL_RIGHT};
use crate::output::Page;
use rs_peermem_host::node_list;
use rs_peermem_selftest::slurm::summary::Summary;
use std::collections::BTreeMap;

const MAX_LINES: usize = 20;

pub fn page(summary: &Summary) -> Page {
    let with_nic = |node: &str, nic: &Option<String>| match nic {
        Some(nic) => format!("{node} {nic}"),
        None => node.into(),
    };
    let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    let suspects = summary.suspects.iter().map(|node| ("suspect", node));
    for (label, suspect) in suspects.chain(summary.untested.iter().map(|node| ("untested", node))) {
        alike
            .entry((label, &suspect.nic, &suspect.reason))
            .or_default()
            .push(&suspect.node);
    }
    let suspects = alike.into_iter().map(|((label, nic, reason), nodes)| {
        format!(
            "{label} {}: {reason}",
            with_nic(&node_list::fold(nodes), nic)
        )
    });
    let unexplained = summary.unexplained.iter().map(|it| {
        let peer = with_nic(it.peer.as_deref().unwrap_or_default(), &it.peer_nic);
        format!(
            "failed {} <-> {peer}: {}",
            with_nic(&it.node, &it.nic),
            it.reason
        )
    });
    let lines: Vec<String> = suspects.chain(unexplained).collect();

    let mut page = Page::default();
    page.line(format!(
        "{} nodes: {} of {} pairs passed.",
        summary.nodes, summary.pairs_passed, summary.pairs
    ));
    if summary.pairs_missed > 0 {
        page.line(format!(
            "{} more did not meet in time: a task started late, or a port is blocked.",
            summary.pairs_missed
        ));
    }
    lines
        .iter()
        .take(MAX_LINES)
        .for_each(|line| page.line(line));
    if lines.len() > MAX_LINES {
        page.line(format!(
            "And {} more. --json lists all.",
            lines.len() - MAX_LINES
        ));
    }
    if !summary.unexplained.is_empty() {
        page.line(
            "No one node or NIC accounts for the lines with <->. Look at the switches between \
                 them.",
        );
    }
    let verdict = match summary.verdict() {
        Some(true) => ALL_RIGHT,
        Some(false) => "Some nodes failed.",
        None => "Some tests could not run.",
    };
    page.line(last_line(verdict, &summary.routes));
    page
}
