// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The width, the speed and the errors of the PCIe links that the GPUs' traffic crosses.

use super::{advice, Context, Unread};
use crate::code::{Code, Finding};
use crate::topology::Topology;
use itertools::Itertools;
use rs_peermem_host::facts::PciDevice;
use rs_peermem_host::quote;
use std::collections::BTreeMap;

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let cards = || topology.data_cards().map(|card| card.device);
    let lacks_speed = cards().any(|card| card.speed.is_none());
    let mut devices = topology.usable_gpus().chain(cards());
    let lacks_errors = devices.any(|device| device.errors.is_none());
    vec![
        (lacks_speed, "the speed of the NICs' PCIe links"),
        (lacks_errors, "the PCIe error counters (AER)"),
    ]
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    let links = links(topology);
    // A hypervisor makes up the maximum, so a guest's devices are compared with each other.
    let is_guest = topology.facts.is_guest_or_cloud();
    let best = is_guest.then(|| best_by_model(&links));
    let degraded = links
        .iter()
        .filter_map(|link| link_degraded(topology, best.as_ref(), link));
    degraded.chain(aer_errors(topology, &links)).collect()
}

/// The most lanes and the highest speed that any device of a model has now.
type BestByModel = BTreeMap<(u32, u32), (Option<u32>, Option<u32>)>;

fn best_by_model(links: &[Link<'_>]) -> BestByModel {
    let mut best = BestByModel::new();
    for Link { device, .. } in links {
        let (width, speed) = best.entry((device.vendor, device.id)).or_default();
        *width = device.width.map(|(now, _)| now).max(*width);
        *speed = device.speed.map(|(now, _)| now).max(*speed);
    }
    best
}

/// The link above a device.
struct Link<'a> {
    device: &'a PciDevice,
    /// `GPU`, `switch`, or a NIC's name.
    name: &'a str,
    is_switch: bool,
    /// An idle GPU lowers the speed of its link on purpose.
    keeps_its_speed: bool,
}

fn links<'a>(topology: &'a Topology<'a>) -> Vec<Link<'a>> {
    let gpus = topology.usable_gpus().filter(|gpu| !gpu.is_coherent());
    let cards = topology
        .cards_in_use()
        .filter(|card| card.is_live() && !card.device.has_left_the_bus);
    let nics = cards.filter_map(|card| Some((card.device, &*card.rdma.first()?.name, true)));
    let mut links = BTreeMap::new();
    for (end, name, keeps_its_speed) in gpus.map(|gpu| (gpu, "GPU", false)).chain(nics) {
        let switches = end.switches().filter_map(|it| topology.bus.device(it));
        for (device, name) in switches.map(|it| (it, "switch")).chain([(end, name)]) {
            let is_switch = device.address != end.address;
            let link = Link {
                device,
                name,
                is_switch,
                keeps_its_speed,
            };
            links.insert(device.slot(), link);
        }
    }
    links.into_values().collect()
}

fn link_degraded(
    topology: &Topology<'_>,
    best: Option<&BestByModel>,
    link: &Link<'_>,
) -> Option<Finding> {
    let (facts, device) = (topology.facts, link.device);
    let (full_width, full_speed) = match best {
        Some(_) if link.is_switch => return None,
        Some(best) => best[&(device.vendor, device.id)],
        None => (
            device.width.map(|(_, most)| most),
            device.speed.map(|(_, most)| most),
        ),
    };
    let port = topology.bus.port_of(device);
    let within_port = |most: Option<u32>, measure: fn(&PciDevice) -> Option<(u32, u32)>| {
        let (_, of_port) = port.and_then(measure).unwrap_or((0, u32::MAX));
        Some(most?.min(of_port))
    };
    // A card can be moved to a wider slot. A switch, or anything on a Grace tray, cannot.
    let width = match link.is_switch || topology.gpus.iter().any(|gpu| gpu.is_coherent()) {
        true => within_port(full_width, |port| port.width),
        false => full_width,
    };
    let mut lacks = Vec::new();
    if let Some(((now, _), most)) = device.width.zip(width).filter(|(own, most)| own.0 < *most) {
        lacks.push(format!("x{now}, of x{most}"));
    }
    // A card of a newer generation than its slot is no fault.
    let most = within_port(full_speed, |port| port.speed);
    let speeds = device.speed.zip(most).filter(|_| link.keeps_its_speed);
    if let Some(((now, _), most)) = speeds.filter(|(own, most)| own.0 < *most) {
        let [now, most] = [now, most].map(|speed| f64::from(speed) / 1000.0);
        lacks.push(format!("{now} GT/s, of {most} GT/s"));
    }
    let (name, address, lacks) = (link.name, &device.address, lacks.join("; "));
    let by_hand = "Reseat it, and check the slot's width, speed and bifurcation in the firmware.";
    let look = format!(
        "sudo lspci -vv -s {} | grep -E 'Lnk(Cap|Sta):'",
        quote(address)
    );
    (!lacks.is_empty()).then(|| {
        Code::LinkDegraded
            .warning("a PCIe link is narrower or slower than it can be")
            .about(address)
            .because(format!("{name} {address} runs at {lacks}"))
            .step(advice::repair(facts, by_hand))
            .run(look)
    })
}

/// Either end of a link may count its errors.
fn aer_errors(topology: &Topology<'_>, links: &[Link<'_>]) -> Vec<Finding> {
    let describe = |end: &PciDevice| -> Vec<String> {
        let counts = end.error_counts().filter_map(|(counter, count)| {
            let (address, kind) = (&end.address, counter.trim_start_matches("aer_dev_"));
            count.map(|count| {
                format!("{address} has had {count} {kind} errors (AER) since the boot")
            })
        });
        counts.collect()
    };
    let check = |device: &PciDevice| {
        let ends = topology.bus.port_of(device).into_iter().chain([device]);
        let counts = ends.flat_map(describe).collect_vec();
        let by_hand = "If the errors continue, check the card's seating, its riser and its cables.";
        (!counts.is_empty()).then(|| {
            Code::PcieErrors
                .warning("a PCIe link has had errors")
                .about(&device.address)
                .because_all(counts)
                .step(advice::repair(topology.facts, by_hand))
                .run("sudo dmesg | grep AER")
        })
    };
    let devices = links.iter().map(|link| link.device);
    devices
        .chain(topology.usable_gpus())
        .filter_map(check)
        .collect()
}
