// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one report on a whole allocation.

use super::suspects::{Part, Results, Verdict};

use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Suspect {
    pub node: String,
    pub nic: Option<String>,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Unexplained {
    pub node: String,
    pub nic: Option<String>,
    pub peer: Option<String>,
    pub peer_nic: Option<String>,
    pub reason: String,
}

#[derive(Default, Serialize)]
pub struct Summary {
    schema: u32,
    pub passed: bool,
    pub error: Option<String>,
    pub nodes: usize,
    pub pairs: usize,
    pub pairs_passed: usize,
    pub suspects: Vec<Suspect>,
    pub unexplained: Vec<Unexplained>,
}

impl Summary {
    pub(super) fn of_error(error: &anyhow::Error) -> Self {
        Self {
            schema: 1,
            error: Some(format!("{error:#}")),
            ..Self::default()
        }
    }

    pub(super) fn of(nodes: &[String], all: &BTreeMap<usize, Results>) -> Self {
        let verdict = Verdict::of(nodes.len(), all);
        let named = |(node, nic): Part<'_>| (nodes[node].clone(), nic.map(String::from));
        let suspects = verdict.suspects.into_iter().map(|(part, reason)| {
            let (node, nic) = named(part);
            Suspect { node, nic, reason }
        });
        // Both partners report each failure.
        let failures = verdict
            .unexplained
            .into_iter()
            .filter(|it| Some(it.own) < it.peer);
        let unexplained = failures.map(|failure| {
            let ((node, nic), (peer, peer_nic)) =
                (named(failure.own), failure.peer.map(named).unzip());
            Unexplained {
                node,
                nic,
                peer,
                peer_nic: peer_nic.flatten(),
                reason: failure.reason,
            }
        });

        let mut pairs = BTreeMap::new();
        for (node, results) in all {
            for (partner, run) in &results.with {
                let has_passed = pairs
                    .entry((*node.min(partner), *node.max(partner)))
                    .or_insert(true);
                *has_passed &= run.has_moved_gpu_data() && !run.has_failed();
            }
        }
        let has_moved_data =
            !pairs.is_empty() || all.values().any(|it| it.alone.has_moved_gpu_data());
        let suspects: Vec<Suspect> = suspects.collect();
        Self {
            schema: 1,
            passed: has_moved_data && suspects.is_empty() && pairs.values().all(|it| *it),
            error: None,
            nodes: nodes.len(),
            pairs: pairs.len(),
            pairs_passed: pairs.values().filter(|it| **it).count(),
            suspects,
            unexplained: unexplained.collect(),
        }
    }

    /// Whether all is well. `None` if the tests could not start.
    pub fn verdict(&self) -> Option<bool> {
        self.error.is_none().then_some(self.passed)
    }
}
