// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem topo`: where the GPUs and the NICs are on PCIe.

use crate::facts::{Distance, Facts, PciDevice, RdmaDevice};
use crate::output::Page;
use anyhow::{ensure, Result};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

const LEGEND: [&str; 3] = [
    "PIX: one switch. PXB: several switches. PHB: one root complex.",
    "NODE: two root complexes of one NUMA node. SYS: farther. xN: the narrowest link on the way.",
    "ACS: a bridge on the way redirects peer traffic. ACS?: only root can tell.",
];

#[derive(Default)]
struct Tree<'a>(BTreeMap<&'a str, Tree<'a>>);

pub fn run(facts: &Facts) -> Result<ExitCode> {
    ensure!(facts.pci.is_some(), "cannot read /sys/bus/pci/devices");
    let gpus: Vec<&PciDevice> = facts.gpus().collect();
    let nics: Vec<_> = facts
        .nics()
        .filter_map(|nic| Some((nic, facts.device_of(nic)?)))
        .collect();

    let (mut tree, mut page) = (Tree::default(), Page::default());
    for device in gpus.iter().chain(nics.iter().map(|(_, device)| device)) {
        let path = device.above.iter().chain([&device.address]);
        path.fold(&mut tree, |tree, part| tree.0.entry(part).or_default());
    }
    for (root, below) in &tree.0 {
        page.line(label(facts, root));
        draw(facts, below, "", &mut page);
    }
    if !tree.0.is_empty() {
        page.line("");
    }
    match (gpus.is_empty(), nics.is_empty()) {
        (true, _) => page.line("There is no NVIDIA GPU."),
        (_, true) => page.line("There is no RDMA NIC on PCI."),
        _ => {
            page.table(&table(facts, &gpus, &nics));
            page.line("");
            LEGEND.iter().for_each(|line| page.line(line));
        }
    }
    page.print().map(|()| ExitCode::SUCCESS)
}

fn draw(facts: &Facts, tree: &Tree<'_>, margin: &str, page: &mut Page) {
    for (index, (address, below)) in tree.0.iter().enumerate() {
        let (branch, trunk) = if index + 1 == tree.0.len() {
            ("`- ", "   ")
        } else {
            ("|- ", "|  ")
        };
        page.line(format!("{margin}{branch}{}", label(facts, address)));
        draw(facts, below, &format!("{margin}{trunk}"), page);
    }
}

fn label(facts: &Facts, address: &str) -> String {
    let Some(device) = facts.device(address) else {
        return address.into();
    };
    let gpu = facts
        .gpus()
        .position(|gpu| gpu.address == address)
        .map(|index| format!("GPU{index}"));
    let nics = facts
        .nics()
        .filter(|nic| nic.pci.as_deref() == Some(address));
    let mut words: Vec<String> = gpu
        .into_iter()
        .chain(device.model.clone())
        .chain(nics.map(|nic| nic.name.clone()))
        .collect();
    if !words.is_empty() {
        words.extend(device.width.map(|(now, most)| {
            if now < most {
                format!("x{now} of x{most}")
            } else {
                format!("x{now}")
            }
        }));
        words.extend(device.numa_node.map(|node| format!("NUMA {node}")));
    }
    words.extend((device.redirects == Some(true)).then(|| "ACS".into()));
    format!("{address}  {}", words.join(", "))
}

/// The way between a GPU and a NIC. The better of two is the lesser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Way {
    distance: Distance,
    redirects: Option<bool>,
    width: Reverse<Option<u32>>,
}

impl Way {
    fn between(devices: &HashMap<&String, &PciDevice>, gpu: &PciDevice, nic: &PciDevice) -> Self {
        let bridges: Vec<_> = gpu
            .bridges_to(nic)
            .iter()
            .map(|it| devices.get(it)?.redirects)
            .collect();
        let crossed = [(gpu, nic), (nic, gpu)]
            .into_iter()
            .flat_map(|(one, other)| {
                one.switches()
                    .filter(|switch| !other.above.contains(switch))
                    .chain([&one.address])
            });
        Self {
            distance: gpu.distance(nic),
            redirects: match bridges.contains(&Some(true)) {
                true => Some(true),
                false => (!bridges.contains(&None)).then_some(false),
            },
            width: Reverse(
                crossed
                    .filter_map(|it| Some(devices.get(it)?.width?.0))
                    .min(),
            ),
        }
    }

    fn describe(self) -> String {
        let distance = match self.distance {
            Distance::Switch => "PIX",
            Distance::Switches => "PXB",
            Distance::RootComplex => "PHB",
            Distance::NumaNode => "NODE",
            Distance::System => "SYS",
        };
        let width = self
            .width
            .0
            .map(|lanes| format!(" x{lanes}"))
            .unwrap_or_default();
        let acs = self
            .redirects
            .map_or(" ACS?", |redirects| if redirects { " ACS" } else { "" });
        format!("{distance}{width}{acs}")
    }
}

fn table(
    facts: &Facts,
    gpus: &[&PciDevice],
    nics: &[(&RdmaDevice, &PciDevice)],
) -> Vec<Vec<String>> {
    let devices = facts
        .pci
        .iter()
        .flatten()
        .map(|device| (&device.address, device))
        .collect();
    let names = nics.iter().map(|(nic, _)| nic.name.clone());
    let mut rows = vec![[String::new()]
        .into_iter()
        .chain(names)
        .chain(["best".into()])
        .collect()];
    // Of equally good NICs, each GPU gets the one that has been given out least.
    let mut uses = vec![0; nics.len()];
    for (index, gpu) in gpus.iter().enumerate() {
        let ways: Vec<Way> = nics
            .iter()
            .map(|(_, nic)| Way::between(&devices, gpu, nic))
            .collect();
        let best = (0..nics.len())
            .min_by_key(|&nic| (ways[nic], uses[nic]))
            .unwrap_or(0);
        uses[best] += 1;
        let cells = ways.into_iter().map(Way::describe);
        rows.push(
            [format!("GPU{index}")]
                .into_iter()
                .chain(cells)
                .chain([nics[best].0.name.clone()])
                .collect(),
        );
    }
    rows
}
