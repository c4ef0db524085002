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
use itertools::chain;
use rs_peermem_host::facts::{Facts, PciDevice, RdmaDevice};
use rs_peermem_host::Severity;
use std::collections::{BTreeMap, HashMap, HashSet};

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
        let nics = topology.nics.iter().filter(|nic| nic.is_physical());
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
        let is_compared = |code: &&Code| {
            let is_judged = code.is_seen_by(release) && (has_route || faults.contains_key(code));
            is_judged && !SHOWN_BY_FACTS.contains(code) && !code.is_a_choice()
        };
        let given = |code: &Code| {
            (
                Fact::Finding(*code),
                Value::Given(faults.contains_key(code)),
            )
        };
        let findings = Code::ALL.iter().filter(is_compared).map(given);
        let kernels = &facts.installed.kernels;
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
                || kernels.iter().any(|kernel| kernel.has_gpu_driver),
            taken_at: facts.taken_at,
            host: chain!(software(facts), parameters(facts), counts, findings).collect(),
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
        self.devices.keys().all(|it| other.devices.contains_key(it))
    }

    /// A lost device shifts the names of those after it. So if this node's addresses are among
    /// those of `usual`, each device takes the name that it has there.
    fn named_devices<'a>(&'a self, usual: &'a Layout) -> Vec<(&'a DeviceName, &'a Device)> {
        let is_renamed = self.devices.keys().all(|it| usual.contains_key(it));
        let name = |(address, device): (&String, &'a Device)| match is_renamed {
            true => (&usual[address], device),
            false => (&device.name, device),
        };
        self.devices.iter().map(name).collect()
    }

    pub fn roles<'a>(&'a self, usual: &'a Layout) -> impl Iterator<Item = (&'a DeviceName, Role)> {
        self.named_devices(usual)
            .into_iter()
            .map(|(name, device)| (name, device.role))
    }

    pub fn facts(&self, usual: &Layout) -> Vec<(Fact, Value)> {
        let (mut facts, devices) = (self.host.clone(), self.named_devices(usual));
        let mut add =
            |name: &DeviceName, fact, value| facts.push((Fact::Device(name.clone(), fact), value));
        for (name, device) in &devices {
            for (fact, value) in &device.facts {
                add(name, *fact, value.clone());
            }
        }
        // After a loss the other NICs' names may have shifted, which is no second fault.
        let has_all = devices.len() >= usual.len();
        for (name, device) in &devices {
            if has_all && matches!(name, DeviceName::Nic(_)) {
                add(name, DeviceFact::Name, Value::Text(device.name.to_string()));
            }
        }
        let names: HashSet<&DeviceName> = devices.iter().map(|(name, _)| *name).collect();
        for name in usual.values() {
            let is_present = has_all || names.contains(name);
            add(name, DeviceFact::Presence, Value::Present(is_present));
        }
        facts
    }

    pub fn differences(&self, standard: &Standard, ignore: &Ignore) -> Vec<Difference> {
        let ignored = |(address, name): (&String, &DeviceName)| {
            ignore.names(name, address).then(|| name.clone())
        };
        let names = self.named_devices(&standard.layout).into_iter();
        let own = self.devices.keys().zip(names.map(|(name, _)| name));
        let own: Vec<DeviceName> = own.filter_map(ignored).collect();
        let of_standard: Vec<DeviceName> = standard.layout.iter().filter_map(ignored).collect();

        let differ = |(fact, value): (Fact, Value)| {
            let usual = standard.values.get(&fact)?.clone();
            let count =
                |names: &[DeviceName]| names.iter().filter(|it| it.counted_by() == fact).count();
            let is_ignored = match (&fact, &value, &usual) {
                (Fact::Device(name, _), ..) => own.contains(name) || of_standard.contains(name),
                (_, Value::Count(found), Value::Count(wanted)) => {
                    found + count(&of_standard) == wanted + count(&own)
                }
                _ => false,
            };
            let differs = value != usual && !value.is_clear() && !is_ignored;
            differs.then_some(Difference { fact, value, usual })
        };
        let facts = self.facts(&standard.layout);
        facts.into_iter().filter_map(differ).collect()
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
    let not_loaded = running.modules.as_ref().map(|_| Value::NotLoaded);
    let loaded = |name: &Option<String>| text(name).or(not_loaded.clone());
    let flavour = running
        .driver_is_open
        .map(|is_open| if is_open { "open" } else { "proprietary" });
    let ofed = match facts.is_out_of_tree("mlx5_core") {
        true => text(&running.ofed_version),
        false => loaded(&running.ofed_version),
    };
    let module = running.rs_peermem.as_ref();
    let clients = Some(running.clients().join(" and ")).filter(|names| !names.is_empty());
    known([
        (Fact::Kernel, text(&facts.system.kernel)),
        (Fact::GpuDriver, loaded(&running.driver_version)),
        (Fact::GpuDriverFlavour, text(&flavour.map(Into::into))),
        (Fact::Ofed, ofed),
        (Fact::Module, text(&module.map(|it| it.version.clone()))),
        (Fact::Backend, loaded(&running.rs_peermem_backend)),
        (Fact::Clients, loaded(&clients)),
        (Fact::Pins, module.and_then(|it| text(&it.pins))),
    ])
}

fn parameters(facts: &Facts) -> impl Iterator<Item = (Fact, Value)> {
    let of = |parameters: &BTreeMap<String, String>, fact: fn(String) -> Fact| {
        let pairs = parameters.clone().into_iter();
        pairs.map(move |(name, value)| (fact(name), Value::Text(value)))
    };
    let of_client = of(&facts.running.client_parameters, Fact::ClientParameter);
    of_client.chain(of(&facts.running.driver_parameters, Fact::DriverParameter))
}

fn diagnose(topology: &Topology<'_>, mut ignored: Ignored) -> Diagnosis {
    // This finding follows from the loss of a NIC, and names only the GPU.
    let is_a_gpu = |device: &ignore::Device| matches!(device, ignore::Device::Gpu(_));
    if !ignored.absent.iter().all(is_a_gpu) {
        ignored.codes.push(Code::FarNic);
    }
    let demands = Demands {
        ignored,
        ..Demands::default()
    };
    Diagnosis::of(topology, demands)
}

/// Sound nodes have different counts, so only the kinds of error that are frequent are named.
fn errors(counts: impl Iterator<Item = (&'static str, Option<u64>)>) -> Value {
    let high = counts.filter_map(|(name, count)| count.and(Some(name)));
    Value::Errors(high.collect())
}

/// The narrowest and the slowest of the links from `device` up to its root complex.
fn link(topology: &Topology<'_>, device: &PciDevice) -> impl Iterator<Item = (DeviceFact, Value)> {
    let lowest = |measure: fn(&PciDevice) -> Option<(u32, u32)>| {
        let switches = device
            .switches()
            .filter_map(|address| measure(topology.bus.device(address)?));
        switches.chain([measure(device)?]).map(|(now, _)| now).min()
    };
    let width = lowest(|link| link.width).filter(|_| !device.is_coherent());
    let speed = lowest(|link| link.speed).filter(|_| !device.is_gpu);
    let counts = chain([device], topology.bus.port_of(device)).flat_map(PciDevice::error_counts);
    let errors = device.errors.as_ref().map(|_| errors(counts));
    known([
        (DeviceFact::PcieWidth, width.map(Value::Lanes)),
        (DeviceFact::PcieSpeed, speed.map(Value::Megatransfers)),
        (DeviceFact::PcieErrors, errors),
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
        let state = |name| Value::PortState { is_active, name };
        let rate = port.megabits_per_second.filter(|_| is_active);
        let errors = port.errors.as_ref().map(|_| errors(port.error_counts()));
        let mtu = port.roce.as_ref().and_then(|roce| roce.mtu);
        facts.extend(known([
            (DeviceFact::PortState(number), port.state.clone().map(state)),
            (DeviceFact::PortRate(number), rate.map(Value::Megabits)),
            (DeviceFact::PortErrors(number), errors),
            (DeviceFact::PortMtu(number), mtu.map(Value::Mtu)),
            (DeviceFact::PortLinkLayer(number), text(&port.link_layer)),
        ]));
    }
    Device {
        name: DeviceName::Nic(nic.name.clone()),
        role: Role::Other,
        facts,
    }
}
