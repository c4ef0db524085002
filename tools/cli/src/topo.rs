// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem topo`: where the GPUs and the NICs are on PCIe.

use crate::arguments;
use crate::output::{self, Page};
use anyhow::{ensure, Result};
use itertools::{chain, Itertools};
use rs_peermem_doctor::root;
use rs_peermem_doctor::topology::{Management, Nic, Topology};
use rs_peermem_host::facts::{PciDevice, Port};
use rs_peermem_host::{gigabits, group, quote};
use serde::Serialize;
use std::collections::BTreeMap;
use std::process::ExitCode;

/// An EC2 p5 has this many NICs. Of more, only each GPU's best is drawn.
const MAX_COLUMNS: usize = 32;

const BLOCKED: &str = "blocked";
const LEGEND: [&str; 3] = [
    "PIX: one switch. PXB: several switches. PHB: one root complex.",
    "NODE: two root complexes of one NUMA node. SYS: farther. xN: the narrowest link on the way.",
    "ACS: a bridge on the way redirects peer traffic. ACS?: only root can tell. DD: by Data \
     Direct.",
];

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    gpus: Vec<GpuJson<'a>>,
    nics: Vec<NicJson<'a>>,
}

#[derive(Serialize)]
struct GpuJson<'a> {
    address: &'a str,
    model: Option<&'a str>,
    best: Option<&'a str>,
    paths: Vec<PathJson<'a>>,
}

#[derive(Serialize)]
struct PathJson<'a> {
    nic: &'a str,
    distance: &'static str,
    width: Option<u32>,
    acs: Option<bool>,
    data_direct: bool,
}

#[derive(Serialize)]
struct NicJson<'a> {
    name: &'a str,
    address: Option<&'a str>,
    numa_node: Option<u32>,
    is_down: bool,
    is_management: bool,
    management_reason: Option<&'static str>,
    physical_function: Option<&'a str>,
    firmware: Option<&'a str>,
    ports: &'a [Port],
}

pub fn run(options: &arguments::Topo) -> Result<ExitCode> {
    let facts = &root::facts_of(&options.root)?;
    ensure!(facts.pci.is_some(), "cannot read /sys/bus/pci/devices");
    let topology = Topology::of(facts);
    match (options.json, options.env) {
        (true, _) => output::json(&json(&topology))?,
        (_, true) => match environment(&topology) {
            Some(page) => page.print()?,
            None => {
                output::progress("error: no working GPU has a live NIC; see rs-peermem doctor");
                return Ok(ExitCode::FAILURE);
            }
        },
        _ => page(&topology).print()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn json<'a>(topology: &Topology<'a>) -> Json<'a> {
    let gpus = topology.gpus.iter().zip(topology.assignment());
    let gpus = gpus.map(|(gpu, best)| {
        let paths = topology.nics.iter().filter_map(|nic| {
            let path = topology.path(gpu, nic)?;
            Some(PathJson {
                nic: &nic.rdma.name,
                distance: path.distance.name(),
                width: path.width,
                acs: path.redirects,
                data_direct: path.is_data_direct,
            })
        });
        GpuJson {
            address: &gpu.address,
            model: gpu.model.as_deref(),
            best: best.map(|nic| &*nic.rdma.name),
            paths: paths.collect(),
        }
    });
    let nics = topology.nics.iter().map(|nic| NicJson {
        name: &nic.rdma.name,
        address: nic.rdma.pci.as_deref(),
        numa_node: nic.device.and_then(|device| device.numa_node),
        is_down: nic.rdma.is_down,
        is_management: nic.management.is_some(),
        management_reason: nic.management.map(Management::reason),
        physical_function: nic.parent.map(|parent| &*parent.address),
        firmware: nic.rdma.firmware.as_deref(),
        ports: &nic.rdma.ports,
    });
    Json {
        schema: 1,
        gpus: gpus.collect(),
        nics: nics.collect(),
    }
}

fn environment(topology: &Topology<'_>) -> Option<Page> {
    let nics = topology.nics_for_jobs();
    let ports = nics
        .iter()
        .flat_map(|nic| nic.usable_ports().map(move |port| (nic, port)));
    let list = ports
        .map(|(nic, port)| format!("{}:{}", nic.name, port.number))
        .join(",");
    let is_plain = list
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-.:,".contains(c));
    let word = |text: String| if is_plain { text } else { quote(&text) };
    let mut page = Page::default();
    // Without the second `=`, NCCL would take mlx5_1 to mean mlx5_10 too.
    page.line(format!("export NCCL_IB_HCA={}", word(format!("={list}"))));
    page.line(format!("export UCX_NET_DEVICES={}", word(list.clone())));
    (!list.is_empty()).then_some(page)
}

fn page(topology: &Topology<'_>) -> Page {
    let best = topology.assignment();
    let best_names = best.iter().flatten().map(|it| &it.rdma.name).collect_vec();
    let is_best = |nic: &Nic<'_>| best_names.contains(&&nic.rdma.name);
    let mut on_pci = topology.nics.iter().collect_vec();
    on_pci.retain(|nic| nic.device.is_some());
    let mut shown = on_pci.clone();
    shown.retain(|nic| nic.parent.is_none() || is_best(nic));
    if shown.len() > MAX_COLUMNS {
        shown.retain(|nic| is_best(nic));
    }

    let (mut tree, mut page) = (Tree::default(), Page::default());
    let data_direct = topology.facts.devices().filter(|it| it.is_data_direct());
    let nics = shown.iter().filter_map(|nic| nic.device);
    for device in topology.gpus.iter().copied().chain(nics).chain(data_direct) {
        let path = device.above.iter().chain([&device.address]);
        path.fold(&mut tree, |tree, part| tree.0.entry(part).or_default());
    }
    let label = |address: &str| label(topology, &shown, address);
    for (root, below) in &tree.0 {
        page.line(label(root));
        below.draw(&label, "", &mut page);
    }
    if !tree.0.is_empty() {
        page.line("");
    }
    match (topology.gpus.is_empty(), on_pci.is_empty()) {
        (true, _) => page.line("There is no NVIDIA GPU."),
        (_, true) => page.line("There is no RDMA NIC on PCI."),
        _ => {
            let rows = table(topology, &shown, &best);
            page.table(&rows);
            page.line("");
            page.lines(LEGEND);
            if rows.iter().flatten().any(|cell| cell.ends_with(BLOCKED)) {
                page.line(format!(
                    "{BLOCKED}: the NIC cannot reach that GPU. `rs-peermem doctor` says why."
                ));
            }
        }
    }
    add_roce_ports(&shown, &mut page);
    add_management_nics(&shown, &mut page);
    if shown.len() < on_pci.len() {
        let hidden = on_pci.len() - shown.len();
        page.line(format!(
            "Not shown: {hidden} virtual functions or further NICs. --json lists all."
        ));
    }
    page
}

fn add_roce_ports(nics: &[&Nic<'_>], page: &mut Page) {
    let row = |nic: &Nic<'_>, port: &Port| {
        let roce = port.roce.as_ref()?;
        let gid = roce.gid.map_or("none".into(), |gid| {
            let version = 1 + u8::from(gid.is_roce_v2);
            format!("{} (RoCE v{version}, {})", gid.index, gid.kind.name())
        });
        let name = format!("{}:{}", nic.rdma.name, port.number);
        Some([name, gid, roce.describe_mtu().unwrap_or("?".into())])
    };
    let rows = nics
        .iter()
        .flat_map(|nic| nic.rdma.ports.iter().filter_map(|port| row(nic, port)));
    page.section(["PORT", "GID INDEX", "MTU"], rows);
}

fn add_management_nics(nics: &[&Nic<'_>], page: &mut Page) {
    let with_reason = nics
        .iter()
        .filter_map(|nic| Some((nic.management?, &*nic.rdma.name)));
    for (management, names) in group(with_reason) {
        page.line("");
        page.line(format!("Taken for a management NIC: {}", names.join(", ")));
        page.line(format!("  because {}", management.reason()));
    }
}

#[derive(Default)]
struct Tree<'a>(BTreeMap<&'a str, Tree<'a>>);

impl Tree<'_> {
    fn draw(&self, label: &impl Fn(&str) -> String, margin: &str, page: &mut Page) {
        for (index, (address, below)) in self.0.iter().enumerate() {
            let (branch, trunk) = match index + 1 == self.0.len() {
                true => ("`- ", "   "),
                false => ("|- ", "|  "),
            };
            page.line(format!("{margin}{branch}{}", label(address)));
            below.draw(label, &format!("{margin}{trunk}"), page);
        }
    }
}

fn label(topology: &Topology<'_>, shown: &[&Nic<'_>], address: &str) -> String {
    let Some(device) = topology.bus.device(address) else {
        return address.into();
    };
    let is_here = |other: Option<&PciDevice>| other.is_some_and(|it| it.address == address);
    let gpu = topology.gpus.iter().position(|gpu| gpu.address == address);
    let mut words = Vec::from_iter(gpu.map(|index| format!("GPU{index}")));
    words.extend(device.model.clone());
    words.extend(device.is_data_direct().then(|| "Data Direct".into()));
    for nic in shown.iter().filter(|nic| is_here(nic.device)) {
        words.push(nic.rdma.name.clone());
        words.extend(nic.rdma.rate().map(gigabits));
        words.extend(nic.rdma.is_down.then(|| "down".into()));
        words.extend(nic.management.is_some().then(|| "management".into()));
    }
    if !words.is_empty() {
        words.extend(match device.width {
            _ if device.is_coherent() => Some("C2C".into()),
            Some((now, most)) if now < most => Some(format!("x{now} of x{most}")),
            width => width.map(|(now, _)| format!("x{now}")),
        });
        words.extend(device.numa_node.map(|node| format!("NUMA {node}")));
    }
    let functions = topology.nics.iter().filter(|it| is_here(it.parent)).count();
    words.extend((functions > 0).then(|| format!("{functions} virtual functions")));
    words.extend((device.redirects == Some(true)).then(|| "ACS".into()));
    format!("{address}  {}", words.join(", "))
}

fn table<'a>(
    topology: &Topology<'a>,
    nics: &[&Nic<'a>],
    best: &[Option<&Nic<'a>>],
) -> Vec<Vec<String>> {
    let names = nics.iter().map(|nic| nic.rdma.name.clone());
    let mut rows = vec![chain!([String::new()], names, ["best".into()]).collect()];
    for (index, (gpu, best)) in topology.gpus.iter().zip(best).enumerate() {
        let mut row = vec![format!("GPU{index}")];
        row.extend(nics.iter().filter_map(|nic| cell(topology, gpu, nic)));
        row.push(best.map_or("none".into(), |nic| nic.rdma.name.clone()));
        rows.push(row);
    }
    rows
}

fn cell<'a>(topology: &Topology<'a>, gpu: &PciDevice, nic: &Nic<'a>) -> Option<String> {
    let path = topology.path(gpu, nic)?;
    let mut words = vec![path.distance.name().to_owned()];
    words.extend(path.width.map(|lanes| format!("x{lanes}")));
    let marks = [
        (path.redirects == Some(true), "ACS"),
        (path.redirects.is_none(), "ACS?"),
        (path.is_data_direct, "DD"),
        (nic.rdma.is_down, "down"),
        (topology.is_blocked(&path, nic), BLOCKED),
    ];
    let marks = marks.into_iter().filter(|(applies, _)| *applies);
    words.extend(marks.map(|(_, mark)| mark.into()));
    Some(words.join(" "))
}
