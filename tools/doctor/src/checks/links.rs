// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The width, the speed and the errors of the PCIe links that the GPUs' traffic crosses.

use super::{advice, Context, Unread};
use crate::code::{Code, Finding};
use crate::topology::Topology;
use rs_peermem_host::facts::PciDevice;
use rs_peermem_host::quote;
use std::collections::BTreeMap;

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let cards = || topology.data_cards().map(|card| card.device);
    vec![
        (
            cards().any(|card| card.speed.is_none()),
            "the speed of the NICs' PCIe links",
        ),
        (
            topology
                .usable_gpus()
                .chain(cards())
                .any(|device| device.errors.is_none()),
            "the PCIe error counters (AER)",
        ),
    ]
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    let links = links(topology);
    // A hypervisor makes up the maximum, so a guest's devices are compared with each other.
    let mut best: Option<BestByModel> = topology.facts.is_guest_or_cloud().then(BestByModel::new);
    for device in links.iter().map(|link| link.device) {
        if let Some(known) = best
            .as_mut()
            .map(|best| best.entry((device.vendor, device.id)).or_default())
        {
            *known = (
                known.0.max(device.width.map(|(now, _)| now)),
                known.1.max(device.speed.map(|(now, _)| now)),
            );
        }
    }
    let degraded = links
        .iter()
        .filter_map(|link| link_degraded(topology, best.as_ref(), link));
    degraded.chain(aer_errors(topology, &links)).collect()
}

/// The most lanes and the highest speed that any device of a model has now.
type BestByModel = BTreeMap<(u32, u32), (Option<u32>, Option<u32>)>;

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
        let switches = end
            .switches()
            .filter_map(|address| Some((topology.bus.device(address)?, "switch")));
        for (device, name) in switches.chain([(end, name)]) {
            links.insert(
                device.slot(),
                Link {
                    device,
                    name,
                    is_switch: device.address != end.address,
                    keeps_its_speed,
                },
            );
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
    let port = device
        .above
        .last()
        .and_then(|address| topology.bus.device(address));
    let within_port = |most: Option<u32>, measure: fn(&PciDevice) -> Option<(u32, u32)>| {
        let most = most?;
        Some(
            port.and_then(measure)
                .map_or(most, |(_, of_port)| most.min(of_port)),
        )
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
    if let Some(((now, _), most)) = device
        .speed
        .zip(most)
        .filter(|(own, most)| link.keeps_its_speed && own.0 < *most)
    {
        let [now, most] = [now, most].map(|speed| f64::from(speed) / 1000.0);
        lacks.push(format!("{now} GT/s, of {most} GT/s"));
    }
    (!lacks.is_empty()).then(|| {
        Finding::warning(
            Code::LinkDegraded,
            "a PCIe link is narrower or slower than it can be",
        )
        .about(&device.address)
        .because(format!(
            "{} {} runs at {}",
            link.name,
            device.address,
            lacks.join("; ")
        ))
        .step(advice::repair(
            facts,
            "Reseat it, and check the slot's width, speed and bifurcation in the firmware.",
        ))
        .run(format!(
            "sudo lspci -vv -s {} | grep -E 'Lnk(Cap|Sta):'",
            quote(&device.address)
        ))
    })
}

/// Either end of a link may count its errors.
fn aer_errors(topology: &Topology<'_>, links: &[Link<'_>]) -> Vec<Finding> {
    let ends = links
        .iter()
        .map(|link| link.device)
        .chain(topology.usable_gpus());
    let ends = ends.flat_map(|device| {
        device
            .above
            .last()
            .into_iter()
            .chain([&device.address])
            .map(move |end| (device, end))
    });
    let check = |(device, address): (&PciDevice, &String)| {
        let counts = topology
            .bus
            .device(address)?
            .error_counts()
            .filter_map(|(counter, count)| {
                let kind = counter.trim_start_matches("aer_dev_");
                Some(format!(
                    "{address} has had {} {kind} errors (AER) since the boot",
                    count?
                ))
            });
        let mut counts = counts.peekable();
        counts.peek()?;
        let finding = Finding::warning(Code::PcieErrors, "a PCIe link has had errors")
            .about(&device.address)
            .because_all(counts)
            .step(advice::repair(
                topology.facts,
                "If the errors continue, check the card's seating, its riser and its cables.",
            ))
            .run("sudo dmesg | grep AER");
        Some(finding)
    };
    ends.filter_map(check).collect()
}
