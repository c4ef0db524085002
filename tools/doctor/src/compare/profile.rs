// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The facts that sound nodes of one type have in common.
//!
//! Left out is what differs between sound nodes: traffic, a few errors, an idle GPU's link speed,
//! and the virtual functions. A fact that was not read is absent, and is not compared.

use super::fact::{DeviceFact, DeviceName, Fact, Value};
use crate::code::Code;
use crate::diagnosis::{Demands, Diagnosis};
use crate::ignore::{self, Ignore, Ignored};
use crate::topology::{most_common, Topology};
use rs_peermem_host::facts::{Facts, PciDevice, RdmaDevice};
use rs_peermem_host::Severity;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::iter;

/// A profile has the facts behind these findings, by device.
const SHOWN_BY_FACTS: [Code; 7] = [
    Code::LinkDegraded,
    Code::NicDown,
    Code::NicSlow,
    Code::NicUnbound,
    Code::NoGpuDriver,
    Code::PcieErrors,
    Code::PortErrors,
];

struct Device {
    name: DeviceName,
    facts: Vec<(DeviceFact, Value)>,
    role: Role,
}

/// How sure it is that a device's values matter.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Role {
    /// A NIC for storage or for management.
    Other,
    /// A NIC on some GPU's own card, whose second port may be a spare.
    OwnNic,
    /// A GPU, or a NIC of which the doctor has a finding.
    Needed,
}

pub struct Profile {
    /// The most common PCI id of the GPUs and of the NICs, and how many of each there are.
    pub gpus: (Option<u32>, usize),
    pub nics: (Option<u32>, usize),
    pub model: Option<String>,
    /// How many cards are some GPU's own, and have an RDMA device.
    pub own_cards: usize,
    pub has_gpu_driver: bool,
    pub has_route: bool,
    /// Of the GPUs' own cards. It tells InfiniBand from Ethernet.
    pub nic_class: Option<u32>,
    pub taken_at: Option<u64>,
    /// The doctor's warnings and errors, each with its summary.
    pub faults: BTreeMap<Code, String>,
    /// By PCI address.
    devices: BTreeMap<String, Device>,
    host: Vec<(Fact, Value)>,
}

/// The name of the GPU or the NIC at each PCI address.
pub type Layout = BTreeMap<String, DeviceName>;

/// What the nodes of a type should be like.
pub struct Standard {
    pub layout: Layout,
    pub values: HashMap<Fact, Value>,
}

/// A fact in which a node is not as it should be.
pub struct Difference {
    pub fact: Fact,
    pub value: Value,
    pub usual: Value,
}

impl Profile {
    /// Leaves out the findings that `ignore` covers. Both facts must list their devices.
    pub fn of(facts: &Facts, baseline: Option<&Facts>, ignore: &Ignore) -> Self {
        let ignored = ignore.on(facts, baseline, None);
        let topology = Topology::with_spares(facts, &ignored.devices);
        let mut devices = BTreeMap::new();
        for (index, gpu) in topology.gpus.iter().enumerate() {
            devices.insert(gpu.address.clone(), gpu_device(&topology, index, gpu));
        }
        let nics = topology
            .nics
            .iter()
            .filter(|nic| nic.parent.is_none() && nic.rdma.has_verbs != Some(false));
        for (nic, device) in nics.filter_map(|nic| Some((nic.rdma, nic.device?))) {
            // Subfunctions share their address with the NIC, which comes first.
            devices
                .entry(device.address.clone())
                .or_insert_with(|| nic_device(&topology, nic, device));
        }

        let diagnosis = diagnose(&topology, ignored);
        let mut faults = diagnosis.findings;
        faults.retain(|finding| finding.severity > Severity::Info);
        let own: HashSet<&str> = topology
            .cards_in_use()
            .flat_map(|card| &card.rdma)
            .map(|nic| &*nic.name)
            .collect();
        let blamed: HashSet<&String> = faults.iter().flat_map(|finding| &finding.devices).collect();
        for (address, device) in &mut devices {
            match &device.name {
                DeviceName::Nic(name) if blamed.contains(name) || blamed.contains(address) => {
                    device.role = Role::Needed
                }
                DeviceName::Nic(name) if own.contains(&**name) => device.role = Role::OwnNic,
                _ => {}
            }
        }
        let faults: BTreeMap<Code, String> = faults
            .into_iter()
            .map(|finding| (finding.code, finding.summary))
            .collect();

        let gpus = topology.gpus.len();
        let counts = [
            (Fact::Gpus, Value::Count(gpus)),
            (Fact::Nics, Value::Count(devices.len().saturating_sub(gpus))),
        ];
        // With no route, most checks were not reached.
        let has_route = diagnosis.routes.working().next().is_some();
        let release = facts.recorded_by.as_deref().unwrap_or_default();
        let codes = Code::ALL
            .iter()
            .filter(|code| {
                !SHOWN_BY_FACTS.contains(code) && !code.is_a_choice() && code.is_seen_by(release)
            })
            .filter(|code| has_route || faults.contains_key(code));
        let findings = codes.map(|code| {
            (
                Fact::Finding(*code),
                Value::Given(faults.contains_key(code)),
            )
        });
        Self {
            gpus: (most_common(topology.gpus.iter().map(|gpu| gpu.id)), gpus),
            nics: (
                most_common(topology.cards.iter().map(|card| card.device.id)),
                topology.cards.len(),
            ),
            model: topology.gpus.iter().find_map(|gpu| gpu.model.clone()),
            has_route,
            nic_class: most_common(topology.cards_in_use().filter_map(|card| card.device.class)),
            own_cards: topology
                .cards_in_use()
                .filter(|card| !card.rdma.is_empty())
                .count(),
            has_gpu_driver: facts.running.driver_version.is_some()
                || facts
                    .installed
                    .kernels
                    .iter()
                    .any(|kernel| kernel.has_gpu_driver),
            taken_at: facts.taken_at,
            host: software(facts)
                .chain(parameters(facts))
                .chain(counts)
                .chain(findings)
                .collect(),
            faults,
            devices,
        }
    }

    pub fn layout(&self) -> Layout {
        let devices = self.devices.iter();
        devices
            .map(|(address, device)| (address.clone(), device.name.clone()))
            .collect()
    }

    /// Whether it is what would be left of `other` after a loss.
    pub fn is_part_of(&self, other: &Self) -> bool {
        self.devices
            .keys()
            .all(|address| other.devices.contains_key(address))
    }

    /// A lost device shifts the names of those after it. So if this node's addresses are among
    /// those of `usual`, each device takes the name that it has there.
    fn named_devices<'a>(&'a self, usual: &'a Layout) -> Vec<(&'a DeviceName, &'a Device)> {
        let by_address: Option<_> = self
            .devices
            .iter()
            .map(|(address, device)| Some((usual.get(address)?, device)))
            .collect();
        by_address.unwrap_or_else(|| {
            self.devices
                .values()
                .map(|device| (&device.name, device))
                .collect()
        })
    }

    pub fn roles<'a>(&'a self, usual: &'a Layout) -> impl Iterator<Item = (&'a DeviceName, Role)> {
        self.named_devices(usual)
            .into_iter()
            .map(|(name, device)| (name, device.role))
    }

    pub fn facts(&self, usual: &Layout) -> Vec<(Fact, Value)> {
        let (mut facts, devices) = (self.host.clone(), self.named_devices(usual));
        for (name, device) in &devices {
            let own = device.facts.iter();
            facts.extend(
                own.map(|(fact, value)| (Fact::Device((*name).clone(), *fact), value.clone())),
            );
        }
        // After a loss the other NICs' names may have shifted, which is no second fault.
        let has_all = devices.len() >= usual.len();
        let nics = devices
            .iter()
            .filter(|(name, _)| has_all && matches!(name, DeviceName::Nic(_)));
        facts.extend(nics.map(|(name, device)| {
            (
                Fact::Device((*name).clone(), DeviceFact::Name),
                Value::Text(device.name.to_string()),
            )
        }));
        let names: HashSet<&DeviceName> = devices.iter().map(|(name, _)| *name).collect();
        for name in usual.values() {
            let is_present = has_all || names.contains(name);
            facts.push((
                Fact::Device(name.clone(), DeviceFact::Presence),
                Value::Present(is_present),
            ));
        }
        facts
    }

    pub fn differences(&self, standard: &Standard, ignore: &Ignore) -> Vec<Difference> {
        let differ = |(fact, value): (Fact, Value)| {
            let usual = standard
                .values
                .get(&fact)
                .filter(|usual| **usual != value && !value.is_clear())?;
            Some(Difference {
                usual: usual.clone(),
                fact,
                value,
            })
        };
        let mut differences: Vec<Difference> = self
            .facts(&standard.layout)
            .into_iter()
            .filter_map(differ)
            .collect();

        let is_ignored = |(address, name): &(&String, &DeviceName)| ignore.names(name, address);
        let usual: Vec<&DeviceName> = standard
            .layout
            .iter()
            .filter(is_ignored)
            .map(|(_, name)| name)
            .collect();
        let names = self
            .named_devices(&standard.layout)
            .into_iter()
            .map(|(name, _)| name);
        let own: Vec<&DeviceName> = self
            .devices
            .keys()
            .zip(names)
            .filter(is_ignored)
            .map(|(_, name)| name)
            .collect();
        let others = |count: &Value, ignored: &[&DeviceName], fact: &Fact| match count {
            Value::Count(count) => count.checked_sub(
                ignored
                    .iter()
                    .filter(|name| name.counted_by() == *fact)
                    .count(),
            ),
            _ => None,
        };
        differences.retain(
            |Difference {
                 fact,
                 value,
                 usual: usual_value,
             }| match fact {
                Fact::Device(name, _) => !usual.contains(&name) && !own.contains(&name),
                Fact::Gpus | Fact::Nics => {
                    others(value, &own, fact) != others(usual_value, &usual, fact)
                }
                _ => true,
            },
        );
        differences
    }

    /// For a node that is known to be good.
    pub fn as_standard(&self) -> Standard {
        let layout = self.layout();
        Standard {
            values: self.facts(&layout).into_iter().collect(),
            layout,
        }
    }
}

fn known<F>(
    facts: impl IntoIterator<Item = (F, Option<Value>)>,
) -> impl Iterator<Item = (F, Value)> {
    facts
        .into_iter()
        .filter_map(|(fact, value)| Some((fact, value?)))
}

fn text(text: &Option<String>) -> Option<Value> {
    text.clone().map(Value::Text)
}

fn software(facts: &Facts) -> impl Iterator<Item = (Fact, Value)> {
    let running = &facts.running;
    let not_loaded = || running.modules.as_ref().map(|_| Value::NotLoaded);
    let flavour = running
        .driver_is_open
        .map(|is_open| if is_open { "open" } else { "proprietary" });
    let clients = Some(running.clients().join(" and ")).filter(|names| !names.is_empty());
    known([
        (Fact::Kernel, text(&facts.system.kernel)),
        (
            Fact::GpuDriver,
            text(&running.driver_version).or_else(not_loaded),
        ),
        (Fact::GpuDriverFlavour, text(&flavour.map(Into::into))),
        (
            Fact::Ofed,
            text(&running.ofed_version)
                .or(not_loaded().filter(|_| !facts.is_out_of_tree("mlx5_core"))),
        ),
        (
            Fact::Module,
            running
                .rs_peermem
                .as_ref()
                .map(|module| Value::Text(module.version.clone())),
        ),
        (
            Fact::Backend,
            text(&running.rs_peermem_backend).or_else(not_loaded),
        ),
        (Fact::Clients, text(&clients).or_else(not_loaded)),
    ])
}

fn parameters(facts: &Facts) -> impl Iterator<Item = (Fact, Value)> + '_ {
    let running = &facts.running;
    let pins = running
        .rs_peermem
        .as_ref()
        .and_then(|module| text(&module.pins));
    let of_client = running
        .client_parameters
        .iter()
        .map(|(name, value)| (Fact::ClientParameter(name.clone()), value));
    let of_driver = running
        .driver_parameters
        .iter()
        .map(|(name, value)| (Fact::DriverParameter(name.clone()), value));
    known([(Fact::Pins, pins)]).chain(
        of_client
            .chain(of_driver)
            .map(|(fact, value)| (fact, Value::Text(value.clone()))),
    )
}

fn diagnose(topology: &Topology<'_>, mut ignored: Ignored) -> Diagnosis {
    // This finding follows from the loss of a NIC, and names only the GPU.
    let is_a_gpu = |device: &ignore::Device| matches!(device, ignore::Device::Gpu(_));
    ignored
        .codes
        .extend((!ignored.absent.iter().all(is_a_gpu)).then_some(Code::FarNic));
    Diagnosis::of(
        topology,
        Demands {
            ignored,
            ..Demands::default()
        },
    )
}

/// Sound nodes have different counts, so only the kinds of error that are frequent are named.
fn errors(counts: impl Iterator<Item = (&'static str, Option<u64>)>) -> Value {
    Value::Errors(
        counts
            .filter_map(|(name, count)| count.and(Some(name)))
            .collect(),
    )
}

/// The narrowest and the slowest of the links from `device` up to its root complex.
fn link(topology: &Topology<'_>, device: &PciDevice) -> impl Iterator<Item = (DeviceFact, Value)> {
    let lowest = |measure: fn(&PciDevice) -> Option<(u32, u32)>| {
        let switches = device
            .switches()
            .filter_map(|address| measure(topology.bus.device(address)?));
        switches.chain([measure(device)?]).map(|(now, _)| now).min()
    };
    let port = device
        .above
        .last()
        .and_then(|address| topology.bus.device(address));
    let counts = iter::once(device)
        .chain(port)
        .flat_map(PciDevice::error_counts);
    known([
        (
            DeviceFact::PcieWidth,
            lowest(|link| link.width)
                .filter(|_| !device.is_coherent())
                .map(Value::Lanes),
        ),
        (
            DeviceFact::PcieSpeed,
            lowest(|link| link.speed)
                .filter(|_| !device.is_gpu)
                .map(Value::Megatransfers),
        ),
        (
            DeviceFact::PcieErrors,
            device.errors.as_ref().map(|_| errors(counts)),
        ),
    ])
}

fn gpu_device(topology: &Topology<'_>, index: usize, gpu: &PciDevice) -> Device {
    let own = [
        (DeviceFact::Model, text(&gpu.model)),
        (DeviceFact::Driver, Some(Value::Driver(gpu.driver.clone()))),
        (DeviceFact::Bar1, gpu.bar1_bytes.map(Value::Bytes)),
    ];
    Device {
        name: DeviceName::Gpu(index),
        role: Role::Needed,
        facts: known(own).chain(link(topology, gpu)).collect(),
    }
}

fn nic_device(topology: &Topology<'_>, nic: &RdmaDevice, device: &PciDevice) -> Device {
    let model = format!("{:04x}:{:04x}", device.vendor, device.id);
    let own = [
        (DeviceFact::Model, Some(Value::Text(model))),
        (DeviceFact::Firmware, text(&nic.firmware)),
    ];
    let mut facts: Vec<_> = known(own).chain(link(topology, device)).collect();
    for port in &nic.ports {
        let (number, is_active) = (port.number, !port.is_down());
        facts.extend(known([
            (
                DeviceFact::PortState(number),
                port.state
                    .clone()
                    .map(|name| Value::PortState { is_active, name }),
            ),
            (
                DeviceFact::PortRate(number),
                port.megabits_per_second
                    .filter(|_| is_active)
                    .map(Value::Megabits),
            ),
            (
                DeviceFact::PortErrors(number),
                port.errors.as_ref().map(|_| errors(port.error_counts())),
            ),
            (
                DeviceFact::PortMtu(number),
                port.roce.as_ref().and_then(|roce| roce.mtu).map(Value::Mtu),
            ),
            (DeviceFact::PortLinkLayer(number), text(&port.link_layer)),
        ]));
    }
    Device {
        name: DeviceName::Nic(nic.name.clone()),
        role: Role::Other,
        facts,
    }
}
