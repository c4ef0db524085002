// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The report of `selftest --slurm`, as text.

use super::{last_line, ALL_RIGHT};
use crate::output::Page;
use rs_peermem_host::{group, node_list};
use rs_peermem_selftest::slurm::summary::Summary;

const MAX_LINES: usize = 20;

pub fn page(summary: &Summary) -> Page {
    let with_nic = |node: &str, nic: &Option<String>| match nic {
        Some(nic) => format!("{node} {nic}"),
        None => node.into(),
    };
    let suspects = summary.suspects.iter().map(|node| ("suspect", node));
    let all = suspects.chain(summary.untested.iter().map(|node| ("untested", node)));
    let alike = group(all.map(|(label, it)| ((label, &it.nic, &it.reason), &*it.node)));
    let suspects = alike.into_iter().map(|((label, nic, reason), nodes)| {
        let nodes = with_nic(&node_list::fold(nodes), nic);
        format!("{label} {nodes}: {reason}")
    });
    let unexplained = summary.unexplained.iter().map(|it| {
        let own = with_nic(&it.node, &it.nic);
        let peer = with_nic(it.peer.as_deref().unwrap_or_default(), &it.peer_nic);
        format!("failed {own} <-> {peer}: {}", it.reason)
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
    page.lines(lines.iter().take(MAX_LINES));
    if let rest @ 1.. = lines.len().saturating_sub(MAX_LINES) {
        page.line(format!("And {rest} more. --json lists all."));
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
