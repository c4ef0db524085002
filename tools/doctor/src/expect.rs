// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `doctor --expect`: how many GPUs and NICs a host must have.

use crate::code::{Code, Finding};
use crate::ignore::{Device, Ignored};
use crate::topology::{most_common, Card, Key, Topology};
use crate::vacancies::{self, Losses};
use anyhow::{ensure, Context, Result};
use itertools::Itertools;
use rs_peermem_host::facts::RdmaDevice;
use rs_peermem_host::gigabits;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expected {
    pub gpus: Option<usize>,
    pub nics: Option<usize>,
    /// Of each NIC, in Mb/s.
    pub rate: Option<u32>,
}

impl Expected {
    /// Takes from `other` what this leaves open.
    pub fn or(self, other: Self) -> Self {
        Self {
            gpus: self.gpus.or(other.gpus),
            nics: self.nics.or(other.nics),
            rate: self.rate.or(other.rate),
        }
    }

    pub fn findings(self, topology: &Topology<'_>, ignored: &Ignored) -> Result<Vec<Finding>> {
        ensure!(
            self == Self::default() || topology.facts.lists_its_devices(),
            "--expect cannot be checked, since the host's devices cannot be listed"
        );
        let (gpus, mut findings) = (&topology.gpus[..], Vec::new());
        let lost_gpus = self.gpus.unwrap_or(0).saturating_sub(gpus.len());
        let (mut cards, alone) = fabric_cards(topology);
        if let Some(expected) = self.gpus {
            let partners = cards.iter().chain(&alone).map(|it| it.device).collect_vec();
            let losses = vacancies::losses((gpus, &partners), lost_gpus, ignored, |it| match it {
                Device::Gpu(number) => Some(*number),
                _ => None,
            });
            let sound = gpus
                .iter()
                .filter(|gpu| gpu.is_bound_gpu() || ignored.has_device(&gpu.address));
            let sound = sound.map(|gpu| &*gpu.address).collect_vec();
            findings.extend(wrong_count("GPUs", &sound, expected, losses));
        }

        cards.extend(alone.into_iter().take(lost_gpus));
        let nics = cards
            .iter()
            .flat_map(|card| card.rdma.iter().map(|nic| (*nic, works(card, nic))));
        let nics = nics.collect_vec();
        if let Some(expected) = self.nics {
            let bound = cards.iter().filter(|card| !card.rdma.is_empty());
            let bound = bound.map(|card| card.device).collect_vec();
            let lost = expected.saturating_sub(nics.len());
            let losses = vacancies::losses((&bound, gpus), lost, ignored, |it| match it {
                Device::Nic(name) => number_among(name, &nics, expected),
                _ => None,
            });
            let sound = nics
                .iter()
                .filter(|(nic, works)| *works || ignored.has_device(&nic.name));
            let sound = sound.map(|(nic, _)| &*nic.name).collect_vec();
            let sort = "NICs of the GPUs' kind";
            findings.extend(wrong_count(sort, &sound, expected, losses));
        }
        if let Some(rate) = self.rate {
            let failed = topology.failed_cards();
            let dead = failed.iter().flat_map(|(card, _)| &card.rdma);
            let dead = dead.filter(|nic| nic.is_down && self.nics.is_none());
            let working = nics.iter().filter(|(_, works)| *works).map(|(nic, _)| nic);
            for nic in working.chain(dead) {
                if !ignored.has_device(&nic.name) {
                    findings.extend(too_slow(nic, rate)?);
                }
            }
        }
        Ok(findings)
    }
}

/// `sound` are the devices that work or are ignored.
fn wrong_count(sort: &str, sound: &[&str], expected: usize, losses: Losses) -> Option<Finding> {
    let found = sound.len();
    let summary = format!("this host has {found} working {sort}, and --expect says {expected}");
    let evidence = match found {
        0 => "none works".into(),
        _ => format!("they are {}", sound.join(", ")),
    };
    if found > expected {
        let finding = Code::UnexpectedCount.warning(summary).because(evidence);
        return Some(finding.note("Raise the number, or a loss will go unnoticed."));
    }
    let mut finding = Code::UnexpectedCount
        .error(summary)
        .because(evidence)
        .note("Look for the others in the findings, and then in:")
        .run("lspci -d 10de: && rdma link");
    if losses.is_in_doubt {
        finding = finding
            .because("--ignore counts a device that has gone only if the PCIe tree shows its place")
            .note("If the loss is known, lower the numbers for this host.");
    }
    (found + losses.ignored < expected).then_some(finding)
}

/// The cards of the kind that most GPUs use, and those like them that are alone under a switch, as
/// a lost GPU leaves its card. Cards for storage would make up for a lost one, if they counted.
fn fabric_cards<'a, 'b>(topology: &'b Topology<'a>) -> (Vec<&'b Card<'a>>, Vec<&'b Card<'a>>) {
    let kind = most_common(topology.cards_in_use().map(|card| card.key));
    let (cards, mut others): (Vec<_>, Vec<_>) = topology
        .data_cards()
        .partition(|card| kind.is_none_or(|kind| kind == card.key));
    others.retain(|card| {
        kind == Some(Key::of(card.device, true)) && card.device.switches().next().is_some()
    });
    (cards, others)
}

fn works(card: &Card<'_>, nic: &RdmaDevice) -> bool {
    let mut bonds = nic.live_ports().filter_map(|port| port.roce.as_ref()?.bond);
    let is_whole = bonds.all(|bond| bond.active_members == bond.members);
    is_whole && !nic.is_down && !nic.lacks_gid() && !card.device.has_left_the_bus
}

/// The 5 in `mlx5_5`, if `nics` are numbered in that way from 0, with no other NIC among them.
fn number_among(name: &str, nics: &[(&RdmaDevice, bool)], count: usize) -> Option<usize> {
    let stem = name
        .trim_end_matches(|c: char| c.is_ascii_digit())
        .to_lowercase();
    let number = |name: &str| {
        let number = name.to_lowercase().strip_prefix(&stem)?.parse().ok();
        number.filter(|number| *number < count)
    };
    number(name).filter(|_| nics.iter().all(|(nic, _)| number(&nic.name).is_some()))
}

fn too_slow(nic: &RdmaDevice, expected: u32) -> Result<Option<Finding>> {
    let name = &nic.name;
    let rate = nic.rate().or(nic.is_down.then_some(0)).with_context(|| {
        format!("--expect cannot be checked, since the rate of {name} is unknown")
    })?;
    let [found, wanted] = [rate, expected].map(gigabits);
    Ok((rate < expected).then(|| {
        Code::NicSlow
            .error("a NIC is slower than --expect says")
            .about(name)
            .because(format!("{name} runs at {found}, and not at {wanted}"))
            .note("Check the cable, and the speed that the switch's port is set to.")
    }))
}
