// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The nodes of a Slurm job step, and who meets whom.

use crate::channel::{self, Channel};
use anyhow::{anyhow, ensure, Context, Result};
use rs_peermem_host::node_list;
use serde::Serialize;
use std::env;
use std::net::{SocketAddr, ToSocketAddrs};
use std::process::Command;
use std::time::Instant;

/// With three partners, a sound node is cleared even if two of them are not sound.
pub const ROUNDS: u32 = 3;
/// Nodes take turns with this many ports, so that several can share a host.
const PORTS: usize = 16;

pub struct Job {
    pub nodes: Vec<String>,
    /// Of this node.
    pub index: usize,
    pub token: String,
    pub first_port: u16,
}
impl Job {
    pub fn from_environment(first_port: u16) -> Result<Self> {
        let variable = |name: &str| {
            env::var(name)
                .ok()
                .with_context(|| format!("{name} is not set; start this with srun"))
        };
        let list = variable("SLURM_STEP_NODELIST")?;
        let nodes = node_list::expand(&list)
            .map_err(|reason| anyhow!("cannot read the node list {list}: {reason}"))?;
        let tasks = variable("SLURM_STEP_NUM_TASKS")?;
        ensure!(
            tasks == nodes.len().to_string(),
            "there are {tasks} tasks on {} nodes; give srun --ntasks-per-node=1",
            nodes.len()
        );
        let index = variable("SLURM_NODEID")?
            .parse()
            .ok()
            .filter(|index| *index < nodes.len());
        let step = format!(
            "{}.{}",
            variable("SLURM_JOB_ID")?,
            variable("SLURM_STEP_ID")?
        );
        Ok(Self {
            index: index.context("SLURM_NODEID is not that of a node in the list")?,
            nodes,
            token: channel::token(String::new()) + &step,
            first_port,
        })
    }

    pub fn port_of(&self, node: usize) -> u16 {
        self.first_port.saturating_add((node % PORTS) as u16)
    }

    pub fn partner(&self, round: u32) -> Option<usize> {
        partner(self.index, self.nodes.len(), round as usize)
    }

    pub fn call(&self, node: usize, purpose: impl Serialize, deadline: Instant) -> Result<Channel> {
        Channel::connect(&self.addresses_of(node)?, &self.token, purpose, deadline)
    }

    /// A node's name need not be a host name. Then only slurmctld knows its address.
    fn addresses_of(&self, node: usize) -> Result<Vec<SocketAddr>> {
        let (name, port) = (&*self.nodes[node], self.port_of(node));
        let addresses = (name, port).to_socket_addrs().ok().or_else(|| {
            let output = Command::new("scontrol")
                .args(["show", "node", name])
                .output()
                .ok()?;
            let said = String::from_utf8_lossy(&output.stdout).into_owned();
            let address = said
                .split_whitespace()
                .find_map(|word| word.strip_prefix("NodeAddr="))?;
            (address, port).to_socket_addrs().ok()
        });
        Ok(addresses
            .with_context(|| format!("cannot resolve {name}"))?
            .collect())
    }
}

/// A round of a round-robin tournament. With an odd number of nodes, one sits each round out.
fn partner(node: usize, nodes: usize, round: usize) -> Option<usize> {
    // The last place stays fixed, and the others are mirrored around the place `round`.
    let last = nodes.next_multiple_of(2) - 1;
    let partner = match node {
        _ if round >= last => return None,
        _ if node == last => round,
        _ if node == round => last,
        _ => (2 * round + last - node) % last,
    };
    (partner < nodes).then_some(partner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn three_rounds_give_each_node_several_partners_in_a_fleet_of_any_size() {
        for nodes in (1..40).chain([500, 5001]) {
            for node in 0..nodes {
                let rounds = (0..ROUNDS as usize)
                    .filter_map(|round| Some((round, partner(node, nodes, round)?)));
                let mut partners = BTreeSet::new();
                for (round, other) in rounds {
                    assert_eq!(partner(other, nodes, round), Some(node));
                    assert!(other != node && partners.insert(other));
                }
                assert!(
                    partners.len() >= (nodes - 1).min(3 - nodes % 2),
                    "{node} of {nodes}"
                );
            }
        }
    }
}
