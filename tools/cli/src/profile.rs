// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The facts that sound nodes of one type have in common, as text that can be compared.
//!
//! Left out is what differs between sound nodes: traffic, a few errors, an idle GPU's link speed,
//! and the virtual functions. A fact that was not read is absent, and is not compared.

use crate::fabric::Fabric;
use crate::facts::{PciDevice, RdmaDevice};
use crate::output::gigabits;
use std::collections::BTreeMap;
use std::iter;

/// The value of a counter or a finding that gives no cause for concern. It is never an outlier.
pub const CLEAR: &str = "none";

/// Values, by the name of the fact.
pub type Values = BTreeMap<String, String>;

/// A GPU or a NIC.
pub struct Device {
    pub address: String,
    pub name: String,
    facts: Vec<(String, String)>,
}

pub struct Profile {
    /// The most common PCI id of the GPUs and of the NICs, and how many of each there are.
    pub gpus: (Option<u32>, usize),
    pub nics: (Option<u32>, usize),
    pub model: Option<String>,
    pub devices: Vec<Device>,
    host: Vec<(String, String)>,
}

/// A fact in which a node is not as it should be.
pub struct Difference {
    pub fact: String,
    pub value: String,
    pub usual: String,
    /// The name of the device that the fact is about.
    pub device: Option<String>,
}

/// The name of the GPU or the NIC at each PCI address.
pub type Layout<'a> = Vec<(&'a str, &'a str)>;

impl Profile {
    /// `findings` has each code that could be checked, and whether the doctor gives it.
    pub fn of(fabric: &Fabric<'_>, findings: impl Iterator<Item = (String, bool)>) -> Self {
        let (facts, running) = (fabric.facts, &fabric.facts.running);
        let gpus = fabric
            .gpus
            .iter()
            .enumerate()
            .map(|(index, gpu)| gpu_device(fabric, index, gpu));
        let nics = fabric
            .nics
            .iter()
            .filter(|nic| nic.parent.is_none() && nic.rdma.has_verbs != Some(false));
        let nics = nics.filter_map(|nic| Some(nic_device(fabric, nic.rdma, nic.device?)));
        let mut devices: Vec<Device> = gpus.chain(nics).collect();
        // Subfunctions share their address with the NIC, which comes first.
        devices.sort_by(|a, b| a.address.cmp(&b.address));
        devices.dedup_by(|a, b| a.address == b.address);

        let flavour = running
            .driver_is_open
            .map(|is_open| if is_open { "open" } else { "proprietary" });
        let is_current = facts.recorded_by.is_some();
        let or_absent = |value: Option<&String>, absent: &str, is_known: bool| {
            value.cloned().or(is_known.then(|| absent.into()))
        };
        let has_modules = running.modules.is_some();
        let clients = running.clients().join(" and ");
        let host =
            [
                ("kernel", facts.system.kernel.clone()),
                (
                    "GPU driver",
                    or_absent(running.driver_version.as_ref(), "not loaded", has_modules),
                ),
                ("GPU driver flavour", flavour.map(Into::into)),
                (
                    "OFED",
                    or_absent(running.ofed_version.as_ref(), "not loaded", is_current),
                ),
                (
                    "rs_peermem",
                    running.rs_peermem.as_ref().map(|it| it.version.clone()),
                ),
                (
                    "rs_peermem backend",
                    or_absent(
                        running.rs_peermem_backend.as_ref(),
                        "not loaded",
                        has_modules,
                    ),
                ),
                (
                    "peer-memory client",
                    or_absent(
                        Some(&clients).filter(|it| !it.is_empty()),
                        "not loaded",
                        has_modules,
                    ),
                ),
                (
                    "GPUs",
                    facts.pci.as_ref().map(|_| fabric.gpus.len().to_string()),
                ),
                (
                    "NICs",
                    facts.pci.as_ref().and(facts.rdma.as_ref()).map(|_| {
                        (devices.len() - fabric.gpus.len().min(devices.len())).to_string()
                    }),
                ),
            ];
        let findings = findings.map(|(code, is_given)| {
            (
                format!("finding {code}"),
                if is_given { "given" } else { CLEAR }.into(),
            )
        });
        Self {
            gpus: (
                most_common(fabric.gpus.iter().map(|gpu| gpu.id)),
                fabric.gpus.len(),
            ),
            nics: (
                most_common(fabric.cards.iter().map(|card| card.device.id)),
                fabric.cards.len(),
            ),
            model: fabric.gpus.iter().find_map(|gpu| gpu.model.clone()),
            host: known(host).chain(findings).collect(),
            devices,
        }
    }

    pub fn layout(&self) -> Layout<'_> {
        self.devices
            .iter()
            .map(|it| (&*it.address, &*it.name))
            .collect()
    }

    /// A lost device shifts the names of those after it. So if this node's addresses are among
    /// those of `usual`, each device takes the name that it has there.
    fn named_devices<'a>(&'a self, usual: &Layout<'a>) -> Vec<(&'a str, &'a Device)> {
        let usual_name = |device: &'a Device| {
            let (_, name) = usual
                .iter()
                .find(|(address, _)| *address == device.address)?;
            Some((*name, device))
        };
        let by_address: Option<_> = self.devices.iter().map(usual_name).collect();
        by_address.unwrap_or_else(|| self.devices.iter().map(|it| (&*it.name, it)).collect())
    }

    /// Each fact, its value, and its device.
    pub fn facts<'a>(&'a self, usual: &Layout<'a>) -> Vec<(String, &'a str, Option<&'a str>)> {
        let mut facts: Vec<_> = self
            .host
            .iter()
            .map(|(fact, value)| (fact.clone(), &**value, None))
            .collect();
        let devices = self.named_devices(usual);
        for (name, device) in &devices {
            let own = device.facts.iter();
            facts.extend(own.map(|(fact, value)| (format!("{name}{fact}"), &**value, Some(*name))));
        }
        if self.host.iter().any(|(fact, _)| fact == "NICs") {
            for (_, name) in usual {
                let is_present =
                    devices.len() >= usual.len() || devices.iter().any(|(it, _)| it == name);
                facts.push((
                    (*name).into(),
                    if is_present { "present" } else { "missing" },
                    Some(*name),
                ));
            }
        }
        facts
    }

    pub fn differences(&self, layout: &Layout<'_>, usual: &Values) -> Vec<Difference> {
        let differ = |(fact, value, device): (String, &str, Option<&str>)| {
            let usual = usual
                .get(&fact)
                .filter(|usual| *usual != value && value != CLEAR)?;
            Some(Difference {
                value: value.into(),
                usual: usual.clone(),
                device: device.map(Into::into),
                fact,
            })
        };
        self.facts(layout).into_iter().filter_map(differ).collect()
    }

    /// For a node that is known to be good.
    pub fn as_standard(&self) -> (Layout<'_>, Values) {
        let layout = self.layout();
        let values = self
            .facts(&layout)
            .into_iter()
            .map(|(fact, value, _)| (fact, value.into()));
        let values = values.collect();
        (layout, values)
    }
}

/// Of equally common items, the greatest.
pub fn most_common<T: Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts: BTreeMap<T, usize> = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
        .into_iter()
        .max_by_key(|(_, count)| *count)
        .map(|(item, _)| item)
}

fn known(
    facts: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> impl Iterator<Item = (String, String)> {
    facts
        .into_iter()
        .filter_map(|(fact, value)| Some((fact.into(), value?)))
}

/// Sound nodes have different counts, so only the kinds of error that are frequent are named.
fn errors<'a>(counts: impl Iterator<Item = (&'a str, Option<u64>)>) -> String {
    let high: Vec<&str> = counts
        .filter_map(|(name, count)| count.and(Some(name)))
        .collect();
    if high.is_empty() {
        CLEAR.into()
    } else {
        high.join(", ")
    }
}

/// The narrowest and the slowest of the links from `device` up to its root complex.
fn link(fabric: &Fabric<'_>, device: &PciDevice) -> [(&'static str, Option<String>); 3] {
    let switches = || {
        device
            .switches()
            .filter_map(|address| fabric.bus.device(address))
    };
    let lowest = |measure: fn(&PciDevice) -> Option<(u32, u32)>| {
        let own = measure(device)?.0;
        switches()
            .filter_map(|switch| Some(measure(switch)?.0))
            .chain([own])
            .min()
    };
    let mut above = device
        .above
        .iter()
        .filter_map(|address| fabric.bus.device(address));
    let counts = iter::once(device)
        .chain(above.next_back())
        .flat_map(PciDevice::error_counts);
    let speed = lowest(|it| it.speed).filter(|_| !device.is_gpu);
    [
        (
            " PCIe width",
            lowest(|it| it.width)
                .filter(|_| !device.is_coherent())
                .map(|lanes| format!("x{lanes}")),
        ),
        (
            " PCIe speed",
            speed.map(|speed| format!("{} GT/s", f64::from(speed) / 1000.0)),
        ),
        (
            " PCIe errors",
            device.errors.as_ref().map(|_| errors(counts)),
        ),
    ]
}

fn gpu_device(fabric: &Fabric<'_>, index: usize, gpu: &PciDevice) -> Device {
    let own = [
        (" model", gpu.model.clone()),
        (
            " driver",
            Some(gpu.driver.clone().unwrap_or("unbound".into())),
        ),
    ];
    Device {
        address: gpu.address.clone(),
        name: format!("GPU{index}"),
        facts: known(own).chain(known(link(fabric, gpu))).collect(),
    }
}

fn nic_device(fabric: &Fabric<'_>, nic: &RdmaDevice, device: &PciDevice) -> Device {
    let own = [
        (
            " model",
            Some(format!("{:04x}:{:04x}", device.vendor, device.id)),
        ),
        (" firmware", nic.firmware.clone()),
    ];
    let mut facts: Vec<_> = known(own).chain(known(link(fabric, device))).collect();
    for port in &nic.ports {
        let rate = port.megabits_per_second.filter(|_| !port.is_down());
        let errors = port.errors.as_ref().map(|_| errors(port.error_counts()));
        let own = [
            ("state", port.state.clone()),
            ("rate", rate.map(gigabits)),
            ("errors", errors),
        ];
        facts.extend(known(own).map(|(fact, value)| (format!(":{} {fact}", port.number), value)));
    }
    // 0.1.0 recorded only whether the whole NIC was down.
    if fabric.facts.recorded_by.is_none() {
        facts.push((
            ":1 state".into(),
            if nic.is_down { "DOWN" } else { "ACTIVE" }.into(),
        ));
    }
    Device {
        address: device.address.clone(),
        name: nic.name.clone(),
        facts,
    }
}
