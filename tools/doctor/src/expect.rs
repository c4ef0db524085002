// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `doctor --expect`: how many GPUs and NICs a host must have.

use crate::code::{Code, Finding};
use crate::ignore::{Device, Ignored};
use crate::topology::{most_common, Card, Key, Topology};
use anyhow::{ensure, Context, Result};
use rs_peermem_host::facts::RdmaDevice;
use rs_peermem_host::{gigabits, version_numbers};

#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub gpus: Option<usize>,
    pub nics: Option<usize>,
    /// Of each NIC, in Mb/s.
    pub rate: Option<u32>,
}

/// The devices of one sort.
struct Count {
    sort: &'static str,
    expected: usize,
    /// The names of those that work, or are ignored.
    sound: Vec<String>,
    /// How many of those that have gone are ignored. None stands for one that is there and broken.
    excused: usize,
}

impl Count {
    fn finding(&self) -> Option<Finding> {
        let Self { sort, expected, .. } = *self;
        let found = self.sound.len();
        let summary = format!("this host has {found} working {sort}, and --expect says {expected}");
        let finding = if found + self.excused < expected {
            Finding::error(Code::UnexpectedCount, summary)
                .note("Look for the others in the findings, and then in:")
                .run("lspci -d 10de: && rdma link")
        } else if found > expected {
            Finding::warning(Code::UnexpectedCount, summary)
                .note("Raise the number, or a loss will go unnoticed.")
        } else {
            return None;
        };
        Some(finding.because(match found {
            0 => "none works".into(),
            _ => format!("they are {}", self.sound.join(", ")),
        }))
    }
}

impl Expected {
    pub fn findings(self, topology: &Topology<'_>, ignored: &Ignored) -> Result<Vec<Finding>> {
        let is_asked = self.gpus.is_some() || self.nics.is_some() || self.rate.is_some();
        ensure!(
            !is_asked || topology.facts.lists_its_devices(),
            "--expect cannot be checked, since the host's devices cannot be listed"
        );
        let absent = |test: &dyn Fn(&Device) -> bool| {
            ignored.absent.iter().filter(|device| test(device)).count()
        };
        // An address does not say what was there, so it goes to the first sort that lacks a device.
        let mut addresses = absent(&|device| matches!(device, Device::Address(_)));
        let mut count =
            |sort, expected: usize, present: usize, sound: Vec<String>, by_name: usize| {
                let gone = expected.saturating_sub(present);
                let by_name = by_name.min(gone);
                let by_address = addresses.min(gone - by_name);
                addresses -= by_address;
                Count {
                    sort,
                    expected,
                    sound,
                    excused: by_name + by_address,
                }
                .finding()
            };

        let mut findings = Vec::new();
        if let Some(expected) = self.gpus {
            let gpus = topology
                .gpus
                .iter()
                .filter(|gpu| gpu.is_bound_gpu() || ignored.has_device(&gpu.address));
            let gone =
                absent(&|device| matches!(device, Device::Gpu(number) if *number < expected));
            findings.extend(count(
                "GPUs",
                expected,
                topology.gpus.len(),
                gpus.map(|gpu| gpu.address.clone()).collect(),
                gone,
            ));
        }
        let lost_gpus = self.gpus.unwrap_or(0).saturating_sub(topology.gpus.len());
        let nics = fabric_nics(topology, lost_gpus);
        let is_sound = |(nic, works): &(&RdmaDevice, bool)| *works || ignored.has_device(&nic.name);
        if let Some(expected) = self.nics {
            let is_one = |name: &str| {
                nics.iter()
                    .any(|(nic, _)| could_be_beside(name, nic, expected))
            };
            let gone = absent(&|device| matches!(device, Device::Nic(name) if is_one(name)));
            let sound = nics
                .iter()
                .filter(|nic| is_sound(nic))
                .map(|(nic, _)| nic.name.clone());
            findings.extend(count(
                "NICs of the GPUs' kind",
                expected,
                nics.len(),
                sound.collect(),
                gone,
            ));
        }
        if let Some(rate) = self.rate {
            let dead = topology
                .failed_cards()
                .into_iter()
                .flat_map(|(card, _)| &card.rdma)
                .filter(|nic| nic.is_down);
            let working = nics.iter().filter(|(_, works)| *works).map(|(nic, _)| nic);
            for nic in working
                .chain(dead.filter(|_| self.nics.is_none()))
                .filter(|nic| !ignored.has_device(&nic.name))
            {
                findings.extend(too_slow(nic, rate)?);
            }
        }
        Ok(findings)
    }
}

/// The NICs on the kind of card that most GPUs use, and whether each works. NICs for storage would
/// make up for a lost one, if they counted.
fn fabric_nics<'a>(topology: &Topology<'a>, lost_gpus: usize) -> Vec<(&'a RdmaDevice, bool)> {
    let kind = most_common(topology.cards_in_use().map(|card| card.key));
    let (mut cards, others): (Vec<_>, Vec<_>) = topology
        .data_cards()
        .partition(|card| kind.is_none_or(|kind| kind == card.key));
    // A lost GPU leaves its card alone under their switch.
    let is_left_alone = |card: &&Card<'_>| {
        kind == Some(Key::of(card.device, true)) && card.device.switches().next().is_some()
    };
    cards.extend(others.into_iter().filter(is_left_alone).take(lost_gpus));
    let nics = cards
        .into_iter()
        .flat_map(|card| card.rdma.iter().map(move |nic| (card, *nic)));
    nics.map(|(card, nic)| {
        let mut bonds = nic.live_ports().filter_map(|port| port.roce.as_ref()?.bond);
        let is_whole = bonds.all(|bond| bond.active_members == bond.members);
        (
            nic,
            is_whole && !nic.is_down && !nic.lacks_gid() && !card.device.has_left_the_bus,
        )
    })
    .collect()
}

/// Whether a NIC that has gone could have been of the kind of `nic`. A fleet's command line may
/// also ignore a management NIC that this host never had, which has another stem or a higher
/// number.
fn could_be_beside(name: &str, nic: &RdmaDevice, expected: usize) -> bool {
    let stem = |name: &str| {
        name.trim_end_matches(|c: char| c.is_ascii_digit())
            .to_lowercase()
    };
    let number = |name: &str| version_numbers(name).last().copied();
    stem(name) == stem(&nic.name) && number(name) < number(&nic.name).max(Some(expected as u64))
}

fn too_slow(nic: &RdmaDevice, expected: u32) -> Result<Option<Finding>> {
    let name = &nic.name;
    let rate = nic.rate().or(nic.is_down.then_some(0)).with_context(|| {
        format!("--expect cannot be checked, since the rate of {name} is unknown")
    })?;
    Ok((rate < expected).then(|| {
        Finding::error(Code::NicSlow, "a NIC is slower than --expect says")
            .about(name)
            .because(format!(
                "{name} runs at {}, and not at {}",
                gigabits(rate),
                gigabits(expected)
            ))
            .note("Check the cable, and the speed that the switch's port is set to.")
    }))
}
