// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The report of `selftest --slurm`, as text.

use crate::node_ranges;
use crate::output::Page;
use rs_peermem_selftest::slurm::summary::Summary;
use std::collections::BTreeMap;

const MAX_LINES: usize = 20;

pub fn page(summary: &Summary) -> Page {
    let with_nic = |node: &str, nic: &Option<String>| match nic {
        Some(nic) => format!("{node} {nic}"),
        None => node.into(),
    };
    let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for suspect in &summary.suspects {
        alike
            .entry((&suspect.nic, &suspect.reason))
            .or_default()
            .push(&suspect.node);
    }
    let suspects = alike.into_iter().map(|((nic, reason), nodes)| {
        format!(
            "suspect {}: {reason}",
            with_nic(&node_ranges::fold(nodes), nic)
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
    if summary.passed {
        page.line("Every byte was right.");
    }
    page
}
