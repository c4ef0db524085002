// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one report on a whole allocation.

use super::suspects::{Part, Results, Verdict};
use crate::report::{Run, Tally};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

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
    /// Of nodes that both reported. One started late, or could not reach the other.
    pub pairs_missed: usize,
    pub suspects: Vec<Suspect>,
    pub unexplained: Vec<Unexplained>,
    /// The nodes that showed no fault, and were not tested in full.
    pub untested: Vec<Suspect>,
    pub routes: Tally,
    #[serde(skip)]
    has_failed: bool,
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

        let (mut pairs, mut missed) = (BTreeMap::new(), BTreeSet::new());
        for (node, results) in all {
            for partner in &results.missed {
                let pair = (*node.min(partner), *node.max(partner));
                if all.contains_key(partner) {
                    missed.insert(pair);
                } else {
                    pairs.insert(pair, false);
                }
            }
            for (partner, run) in &results.with {
                let has_passed = pairs
                    .entry((*node.min(partner), *node.max(partner)))
                    .or_insert(true);
                *has_passed &= run.verdict() == Some(true);
            }
        }
        let runs = || {
            all.values().flat_map(|results| {
                results
                    .with
                    .iter()
                    .map(|(_, run)| run)
                    .chain([&results.alone])
            })
        };
        // Nodes that all lack CUDA or a route show only that the test cannot run here.
        let has_looked = all.len() < nodes.len() || runs().any(|run| run.verdict().is_some());
        let (suspects, unexplained): (Vec<_>, Vec<_>) = match has_looked {
            true => (suspects.collect(), unexplained.collect()),
            false => Default::default(),
        };
        let has_failed = !suspects.is_empty()
            || !unexplained.is_empty()
            || runs().any(|run| run.verdict() == Some(false));
        let untested: Vec<Suspect> = all
            .iter()
            .filter(|(node, _)| suspects.iter().all(|suspect| suspect.node != nodes[**node]))
            .filter_map(|(node, results)| {
                let is_lonely =
                    nodes.len() > 1 && results.with.is_empty() && all.len() == nodes.len();
                let lonely =
                    is_lonely.then_some("it met no partner in time; give a longer --timeout");
                let reason = why_untested(&results.alone).or(lonely)?.into();
                Some(Suspect {
                    node: nodes[*node].clone(),
                    nic: None,
                    reason,
                })
            })
            .collect();
        Self {
            schema: 1,
            passed: !has_failed && untested.is_empty() && pairs.values().all(|it| *it),
            has_failed,
            untested,
            routes: Tally::of(runs().flat_map(|run| &run.tests)),
            error: None,
            nodes: nodes.len(),
            pairs: pairs.len(),
            pairs_missed: missed.len(),
            pairs_passed: pairs.values().filter(|it| **it).count(),
            suspects,
            unexplained,
        }
    }

    /// Whether all is well. `None` if that cannot be told.
    pub fn verdict(&self) -> Option<bool> {
        (self.passed || self.has_failed).then_some(self.passed)
    }
}

/// From a node's test of itself.
fn why_untested(alone: &Run) -> Option<&str> {
    let reason = alone.error.as_deref().or(alone.obstacle());
    alone
        .verdict()
        .is_none()
        .then(|| reason.unwrap_or("no route to GPU memory could be tried; see rs-peermem doctor"))
}
