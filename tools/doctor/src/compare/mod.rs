// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which nodes are not like the others.

pub mod baseline;
pub mod fact;
mod load;
mod profile;
mod types;

pub use profile::Difference;

use crate::topology::most_common;
use anyhow::{ensure, Result};
use fact::{Fact, Value};
use profile::{Profile, Standard};
use rs_peermem_host::facts::Facts;
use serde::Serialize;
use std::collections::HashMap;
use std::path::PathBuf;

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

#[derive(Default)]
pub struct Comparison {
    /// Those that could be read.
    pub nodes: usize,
    /// With the node's name.
    pub outliers: Vec<(String, Difference)>,
    pub damaged: Vec<Damaged>,
    pub types: Vec<Type>,
}

impl Comparison {
    /// Compares the snapshots under `paths` with `baseline`, or else each with those of its type.
    pub fn of(paths: &[PathBuf], baseline: Option<&Facts>) -> Result<Self> {
        let (mut comparison, baseline) = (Self::default(), baseline.map(Profile::of));
        let (mut names, mut profiles) = (Vec::new(), Vec::new());
        for node in load::nodes(paths)? {
            match node.profile {
                Ok(profile) => {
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
        let first_reason = comparison
            .damaged
            .first()
            .map(|node| format!(": {}", node.reason));
        ensure!(
            comparison.nodes > 0,
            "found no snapshot that can be read{}",
            first_reason.unwrap_or_default()
        );

        let groups = match baseline {
            Some(_) => vec![(0..profiles.len()).collect()],
            None => types::group(&profiles),
        };
        for group in groups {
            let members: Vec<&Profile> = group.iter().map(|index| &profiles[*index]).collect();
            let standard = baseline
                .as_ref()
                .map_or_else(|| majority(&members), Profile::as_standard);
            for index in &group {
                let differences = profiles[*index].differences(&standard).into_iter();
                comparison
                    .outliers
                    .extend(differences.map(|difference| (names[*index].clone(), difference)));
            }
            let typical = baseline.as_ref().unwrap_or(members[0]);
            comparison.types.push(Type {
                gpus: typical.gpus.1,
                gpu_model: typical.model.clone(),
                nics: typical.nics.1,
                nodes: group.iter().map(|index| names[*index].clone()).collect(),
            });
        }
        Ok(comparison)
    }
}

fn majority(members: &[&Profile]) -> Standard {
    let layouts = members.iter().map(|profile| profile.layout());
    let (_, layout) = most_common(layouts.map(|layout| (layout.len(), layout))).unwrap_or_default();
    let mut votes: HashMap<Fact, HashMap<Value, usize>> = HashMap::new();
    for (fact, value) in members.iter().flat_map(|profile| profile.facts(&layout)) {
        *votes.entry(fact).or_default().entry(value).or_default() += 1;
    }
    let winners = votes.into_iter().filter_map(|(fact, votes)| {
        let rank = |(value, count): &(Value, usize)| (*count, value.preference(), value.clone());
        Some((fact, votes.into_iter().max_by_key(rank)?.0))
    });
    Standard {
        values: winners.collect(),
        layout,
    }
}
