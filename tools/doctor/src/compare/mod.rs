// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which nodes are not like the others.

pub mod baseline;
pub mod fact;
mod load;
mod profile;
mod standard;
mod types;

pub use profile::Difference;

use crate::ignore::Ignore;
use anyhow::{bail, Result};
use profile::Profile;
use rs_peermem_host::facts::Facts;
use serde::Serialize;
use std::path::PathBuf;

const STALE_SECONDS: u64 = 3600;

#[derive(Serialize)]
pub struct Damaged {
    pub node: String,
    pub reason: String,
}

/// Nodes with the same hardware.
#[derive(Serialize)]
pub struct Type {
    pub gpus: usize,
    pub gpu_model: Option<String>,
    pub nics: usize,
    pub nodes: Vec<String>,
}

/// A warning or an error of the doctor's that every node of some types has.
#[derive(Serialize)]
pub struct Common {
    pub code: &'static str,
    pub summary: String,
    pub nodes: Vec<String>,
}

#[derive(Default)]
pub struct Comparison {
    /// Those that could be read.
    pub nodes: usize,
    /// With the node's name.
    pub outliers: Vec<(String, Difference)>,
    pub damaged: Vec<Damaged>,
    pub types: Vec<Type>,
    pub common: Vec<Common>,
    /// The nodes whose snapshots say when they were taken, the oldest first.
    pub taken_at: Vec<(u64, String)>,
    /// Some node had a baseline or a like node.
    has_compared: bool,
}

impl Comparison {
    /// Compares the snapshots under `paths` with `baseline`, or else each with those of its type.
    pub fn of(paths: &[PathBuf], baseline: Option<&Facts>, ignore: &Ignore) -> Result<Self> {
        let nodes = load::nodes(paths, &|facts| Profile::of(facts, baseline, ignore))?;
        let baseline = baseline.map(|facts| Profile::of(facts, None, ignore));
        let mut comparison = Self::default();
        let (mut names, mut profiles) = (Vec::new(), Vec::new());
        for node in nodes {
            match node.profile {
                Ok(profile) => {
                    let taken_at = profile.taken_at.map(|time| (time, node.name.clone()));
                    comparison.taken_at.extend(taken_at);
                    names.push(node.name);
                    profiles.push(profile);
                }
                Err(error) => comparison.damaged.push(Damaged {
                    node: node.name,
                    reason: format!("{error:#}"),
                }),
            }
        }
        comparison.nodes = profiles.len();
        comparison.taken_at.sort();
        match comparison.damaged.first() {
            _ if comparison.nodes > 0 => {}
            Some(node) => bail!("found no snapshot that can be read: {}", node.reason),
            None => bail!("found no snapshot that can be read"),
        }

        let groups = match baseline {
            Some(_) => vec![(0..profiles.len()).collect()],
            None => types::group(&profiles),
        };
        let has_any_gpu = profiles.iter().any(|profile| profile.gpus.1 > 0);
        for group in groups {
            let members: Vec<&Profile> = group.iter().map(|index| &profiles[*index]).collect();
            let standard = baseline
                .as_ref()
                .map_or_else(|| standard::of(&members), Profile::as_standard);
            for index in &group {
                let differences = profiles[*index].differences(&standard, ignore).into_iter();
                comparison
                    .outliers
                    .extend(differences.map(|difference| (names[*index].clone(), difference)));
            }
            let typical = baseline.as_ref().unwrap_or(members[0]);
            let nodes: Vec<String> = group.iter().map(|index| names[*index].clone()).collect();
            // A baseline is known to be good, and a login node needs no route.
            if baseline.is_none() && (typical.gpus.1 > 0 || !has_any_gpu) {
                comparison.add_common(&members, &nodes);
            }
            comparison.has_compared |= baseline.is_some() || members.len() > 1;
            comparison.types.push(Type {
                gpus: typical.gpus.1,
                gpu_model: typical.model.clone(),
                nics: typical.nics.1,
                nodes,
            });
        }
        Ok(comparison)
    }

    fn add_common(&mut self, members: &[&Profile], nodes: &[String]) {
        // Most checks are not reached on a node with no route.
        let has_any_route = members.iter().any(|member| member.has_route);
        let judged = members
            .iter()
            .zip(nodes)
            .filter(|(member, _)| member.has_route == has_any_route);
        let (members, nodes): (Vec<&Profile>, Vec<String>) =
            judged.map(|(member, node)| (*member, node.clone())).unzip();
        for (code, summary) in &members[0].faults {
            if code.is_a_choice() || members.iter().any(|it| !it.faults.contains_key(code)) {
                continue;
            }
            match self.common.iter_mut().find(|it| it.code == code.name()) {
                Some(known) => known.nodes.extend_from_slice(&nodes),
                None => self.common.push(Common {
                    code: code.name(),
                    summary: summary.clone(),
                    nodes: nodes.clone(),
                }),
            }
        }
    }

    /// The nodes whose snapshots are from an earlier run than the newest.
    pub fn stale(&self) -> impl Iterator<Item = &str> {
        let newest = self.taken_at.last().map_or(0, |(time, _)| *time);
        let all = self.taken_at.iter();
        all.take_while(move |(time, _)| newest - time > STALE_SECONDS)
            .map(|(_, node)| &**node)
    }

    /// Whether all is well. `None` if no fault was found, and not all of `expected_nodes` were
    /// compared.
    pub fn verdict(&self, expected_nodes: Option<usize>) -> Option<bool> {
        let is_well = self.outliers.is_empty() && self.common.is_empty();
        let is_complete = self.has_compared
            && self.damaged.is_empty()
            && Some(self.nodes - self.stale().count()) >= expected_nodes;
        (is_complete || !is_well).then_some(is_well)
    }
}
