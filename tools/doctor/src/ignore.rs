// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--ignore`: the findings and the devices that an administrator has accepted.

use crate::code::{Code, Finding};
use crate::compare::fact::DeviceName;
use anyhow::{ensure, Result};
use itertools::Itertools;
use rs_peermem_host::facts::{Facts, PciDevice};
use rs_peermem_host::names;
use std::collections::BTreeSet;

/// A device as the user has named it.
#[derive(Clone)]
pub enum Device {
    Gpu(usize),
    Nic(String),
    Address(String),
}

impl Device {
    pub fn address(&self) -> Option<&String> {
        match self {
            Self::Address(address) => Some(address),
            _ => None,
        }
    }
}

/// The words of the option. A device need not exist, since one command line serves a whole fleet.
#[derive(Clone, Default)]
pub struct Ignore {
    codes: Vec<Code>,
    devices: Vec<Device>,
}

/// What those words mean on one host.
#[derive(Clone, Default)]
pub struct Ignored {
    pub codes: Vec<Code>,
    /// Each by every name that a finding may use.
    pub devices: Vec<String>,
    /// The names that mean none of the host's devices.
    pub absent: Vec<Device>,
}

impl Ignore {
    /// `facts` is only asked for NICs with unusual names.
    pub fn parse(words: &[String], facts: &Facts) -> Result<Self> {
        let mut ignore = Self::default();
        let letters = |text: &str| text.to_lowercase().replace(['-', '_'], "");
        for word in words.iter().map(|it| it.trim()).filter(|it| !it.is_empty()) {
            let mut codes = Code::ALL.iter();
            if let Some(code) = codes.find(|code| letters(code.name()) == letters(word)) {
                ignore.codes.push(*code);
                continue;
            }
            let name = names::nic(word).map_or(word.into(), |nic| nic.name);
            let is_a_nic = facts.nics().any(|nic| nic.name.eq_ignore_ascii_case(&name));
            let is_a_name = word.contains(|c: char| c.is_ascii_digit()) && !word.contains('-');
            ensure!(
                is_a_nic || is_a_name || name.ends_with(|c: char| c.is_ascii_digit()),
                "--ignore {word}: that is neither a finding's code, such as memlock-low, nor a \
                 device, such as mlx5_0, GPU0 or 0000:3b:00.0"
            );
            let gpu = names::gpu_number(word).map(|number| Device::Gpu(number.into()));
            let address = names::pci_address(word).map(Device::Address);
            ignore
                .devices
                .push(gpu.or(address).unwrap_or(Device::Nic(name)));
        }
        Ok(ignore)
    }

    /// Whether it has this device of a node that has lost none.
    pub(crate) fn names(&self, name: &DeviceName, address: &str) -> bool {
        self.devices.iter().any(|device| match (device, name) {
            (Device::Address(ignored), _) => ignored == address,
            (Device::Gpu(ignored), DeviceName::Gpu(number)) => ignored == number,
            (Device::Nic(ignored), DeviceName::Nic(name)) => ignored.eq_ignore_ascii_case(name),
            _ => false,
        })
    }

    /// A lost device shifts the numbers of those after it. So a name means what it does in a
    /// `baseline` that has all of the host's addresses. With no baseline, a GPU's number means
    /// nothing on a host that has lost one.
    pub fn on(
        &self,
        facts: &Facts,
        baseline: Option<&Facts>,
        expected_gpus: Option<usize>,
    ) -> Ignored {
        let baseline = baseline.filter(|baseline| addresses(facts).is_subset(&addresses(baseline)));
        let named_by = baseline.unwrap_or(facts);
        let has_sure_numbers = baseline.is_some() || !may_have_lost_a_gpu(facts, expected_gpus);
        let mut ignored = Ignored {
            codes: self.codes.clone(),
            ..Ignored::default()
        };
        for device in &self.devices {
            let address = match device {
                Device::Address(address) => Some(address),
                Device::Gpu(number) => named_by
                    .own_gpus()
                    .nth(*number)
                    .filter(|_| has_sure_numbers)
                    .map(|gpu| &gpu.address),
                Device::Nic(name) => {
                    let mut nics = named_by.nics();
                    let nic = nics.find(|nic| nic.name.eq_ignore_ascii_case(name));
                    // A software device has only its name.
                    let software = nic.filter(|nic| nic.pci.is_none());
                    ignored.devices.extend(software.map(|nic| nic.name.clone()));
                    nic.and_then(|nic| nic.pci.as_ref())
                }
            };
            match address.filter(|address| facts.devices().any(|it| it.address == **address)) {
                Some(address) => {
                    let nics = facts.nics().filter(|nic| nic.pci.as_ref() == Some(address));
                    let names = nics.map(|nic| &nic.name).chain([address]);
                    ignored.devices.extend(names.cloned());
                }
                None => ignored.absent.push(device.clone()),
            }
        }
        ignored
    }
}

fn cards(facts: &Facts) -> impl Iterator<Item = &PciDevice> {
    let nics = facts.devices().filter(|device| device.is_nic);
    nics.filter(|nic| nic.physical_function.is_none())
}

fn addresses(facts: &Facts) -> BTreeSet<&String> {
    let devices = facts.gpus().chain(cards(facts));
    devices.map(|device| &device.address).collect()
}

/// Servers have up to three GPUs or an even number, and a card under a switch for each at most. One
/// that has lost half of its GPUs has as many of their cards left alone.
fn may_have_lost_a_gpu(facts: &Facts, expected: Option<usize>) -> bool {
    let gpus = facts.own_gpus().collect_vec();
    let switched = cards(facts).filter(|card| card.switches().next().is_some());
    let (paired, alone): (Vec<_>, Vec<_>) = switched
        .unique_by(|card| card.slot())
        .partition(|card| gpus.iter().any(|gpu| gpu.shares_switch_with(card)));
    let models: BTreeSet<u32> = paired.iter().map(|card| card.id).collect();
    let left_alone = alone.iter().filter(|card| models.contains(&card.id));
    let (gpus, cards) = (gpus.len(), paired.len() + alone.len());
    // A host whose loss is known has a lower `expected`, and its numbers have shifted all the same.
    match gpus {
        _ if Some(gpus) < expected => true,
        _ if facts.system.container.is_some() => false,
        _ if gpus.is_power_of_two() => left_alone.count() >= gpus,
        _ => gpus > 3 && gpus % 2 == 1 || facts.has_nvlink_board() || cards > gpus,
    }
}

impl Ignored {
    pub fn has_device(&self, name: &String) -> bool {
        self.devices.contains(name)
    }

    /// A finding about several devices stays unless all of them are ignored.
    pub fn covers(&self, finding: &Finding) -> bool {
        let devices = &finding.devices;
        self.codes.contains(&finding.code)
            || !devices.is_empty() && devices.iter().all(|device| self.has_device(device))
    }
}
