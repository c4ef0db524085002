// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The health of the NICs that carry the GPUs' traffic.

use super::{advice, devices, roce, Condition, Context, Unread};
use crate::code::{Code, Finding};
use crate::routes::Route;
use crate::topology::{most_common, Card, Management, Nic, Topology};
use itertools::Itertools;
use rs_peermem_host::facts::{Facts, PciDevice, Port, RdmaDevice};
use rs_peermem_host::{gigabits, group, Severity};

pub fn has_live_port(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    let has_one = topology.any_nic_for(route, Nic::is_live);
    vec![(Some(has_one), "no port for GPU traffic is active")]
}

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let nics = || topology.data_cards().flat_map(|card| &card.rdma);
    let any_port = |test: fn(&Port) -> bool| {
        nics().any(|nic| nic.ports.is_empty() || nic.ports.iter().any(test))
    };
    let lacks_state = any_port(|port| {
        !port.is_down() && (port.state.is_none() || port.megabits_per_second.is_none())
    });
    let lacks_errors = any_port(|port| port.errors.is_none());
    let lacks_firmware = nics().any(|nic| nic.firmware.is_none());
    let is_a_guess = |card: &Card<'_>| card.management == Some(Management::ProbablyNvSwitch);
    let has_guess = topology.cards.iter().any(is_a_guess);
    vec![
        (lacks_state, "each port's state and rate"),
        (lacks_errors, "the ports' error counters"),
        (lacks_firmware, "the NICs' firmware"),
        (has_guess, "which NIC manages the NVSwitches (needs root)"),
    ]
}

pub fn lost_or_dead(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    let cards = topology.data_cards().map(|card| card.device);
    cards
        .filter(|card| card.has_left_the_bus)
        .map(|card| devices::has_left_the_bus(topology.facts, card))
        .chain(no_live_port(topology))
        .collect()
}

/// Empty if some port for GPU traffic is live, and open to programs here.
fn no_live_port(topology: &Topology<'_>) -> Vec<Finding> {
    let facts = topology.facts;
    let serving = || topology.nics.iter().filter(|nic| topology.could_serve(nic));
    if serving().any(Nic::is_live) {
        return Vec::new();
    }
    let error = || Code::NoLivePort.error("no port for GPU traffic is active");
    // A pod may have only a virtual function.
    let has_all = !topology.nics.iter().any(Nic::lacks_node);
    let is_covered_by_parent = |nic: &Nic<'_>| nic.parent.is_some() && has_all;
    let down = serving()
        .filter(|nic| nic.rdma.is_down && nic.is_accessible())
        .filter(|nic| nic.management.is_none() && !is_covered_by_parent(nic));
    let mut findings: Vec<Finding> = down
        .map(|nic| describe_down(facts, nic.rdma, error()))
        .collect();
    let unbound = topology.data_cards().filter(|card| card.rdma.is_empty());
    findings.extend(unbound.map(|card| describe_unbound(facts, card.device, error())));
    if findings.is_empty()
        && topology.data_cards().next().is_none()
        && serving().any(|nic| !nic.rdma.is_down)
    {
        let by_hand = "If the node should have other NICs, see whether `lspci` lists them.";
        findings.push(error().step(advice::repair(facts, by_hand)));
    }
    if let Some(first) = findings.first_mut() {
        let live = topology.cards.iter().filter(|card| card.is_live());
        first.evidence.extend(live.filter_map(|card| {
            let (name, reason) = (&card.rdma.first()?.name, card.management?.reason());
            Some(format!(
                "{name} is active, and is taken for a management NIC: {reason}"
            ))
        }));
    }
    findings
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let (topology, facts) = (context.topology, context.topology.facts);
    let mut failed = topology.failed_cards();
    failed.retain(|(card, _)| !card.device.has_left_the_bus);
    let is_dead = |card: &Card<'_>| !card.is_live() && !card.is_set_aside();
    let dead = failed.iter().filter(|(card, _)| is_dead(card)).count();
    let is_mostly_dead = 2 * dead > topology.cards_in_use().count();
    let is_cut_off = |gpu: &&PciDevice| {
        let is_clear = |card: &Card<'_>| topology.bus.path(gpu, card.device).obstacle.is_none();
        topology.best(gpu).is_empty() && topology.own_card(gpu).is_some_and(is_clear)
    };
    let cut_off = topology.usable_gpus().filter(is_cut_off);
    let cut_off = cut_off.map(|gpu| &gpu.address).collect_vec();

    let mut findings = Vec::new();
    for (card, gpus) in failed {
        let stranded = gpus.iter().filter(|gpu| cut_off.contains(&&gpu.address));
        let mut why: Vec<String> = stranded
            .map(|gpu| format!("no other NIC can reach GPU {}", gpu.address))
            .collect();
        if is_mostly_dead && is_dead(card) {
            why.push("most of the GPUs' NICs are down".into());
        }
        for mut finding in failed_card(facts, card, &gpus) {
            if !why.is_empty() {
                finding.severity = Severity::Error;
            }
            findings.push(finding.because_all(why.clone()));
        }
    }
    let nics = topology.data_cards().flat_map(|card| &card.rdma);
    findings.extend(nics.filter_map(|nic| port_errors(facts, nic)));
    for cards in group(topology.data_cards().map(|card| (card.key, card))).values() {
        findings.extend(firmware_differs(facts, cards));
    }
    let live = topology.cards_in_use().filter(|card| card.is_live());
    for cards in group(live.map(|card| (card.key, card))).values() {
        findings.extend(half_down(facts, cards));
    }
    findings
}

/// The dead ports of live cards, where at least half of the like `cards` use more ports.
fn half_down(facts: &Facts, cards: &[&Card<'_>]) -> Vec<Finding> {
    let live_ports = |card: &Card<'_>| card.rdma.iter().flat_map(|nic| nic.live_ports()).count();
    let counts = cards.iter().map(|card| live_ports(card)).sorted();
    let usual = counts.as_slice()[cards.len() / 2];
    let lacking = cards
        .iter()
        .filter(|card| live_ports(card) < usual)
        .flat_map(|card| &card.rdma);
    let describe = |nic: &&RdmaDevice| {
        let finding = Code::NicHalfDown.warning("one port of a GPU's own NIC is down");
        describe_down(facts, nic, finding).because(format!("like cards have {usual} active ports"))
    };
    lacking
        .filter(|nic| nic.ports.iter().any(Port::is_down))
        .map(describe)
        .collect()
}

fn failed_card(facts: &Facts, card: &Card<'_>, gpus: &[&PciDevice]) -> Vec<Finding> {
    let addresses = gpus.iter().map(|gpu| &gpu.address).join(", ");
    let serves = |name: &str| format!("{name} is among the nearest NICs of GPU {addresses}");
    if card.rdma.is_empty() {
        let finding = Code::NicUnbound.warning("a GPU's own NIC has no RDMA device");
        return vec![
            describe_unbound(facts, card.device, finding).because(serves(&card.device.address))
        ];
    }
    let check = |nic: &&RdmaDevice| {
        let finding = match card.expected_rate {
            _ if card.lacks_gid() && nic.is_down => return None,
            _ if card.lacks_gid() => roce::own_nic_lacks_gid(facts, nic),
            None => describe_down(facts, nic, Code::NicDown.warning("a GPU's own NIC is down")),
            Some(usual) => {
                let (name, [rate, usual]) = (&nic.name, [nic.rate()?, usual].map(gigabits));
                let by_hand = "Check the cable, the transceivers, and the speed that the switch's \
                               port is set to.";
                Code::NicSlow
                    .warning("a GPU's own NIC is slower than the others of its kind")
                    .about(name)
                    .because(format!("{name} runs at {rate}, and the others at {usual}"))
                    .step(advice::repair(facts, by_hand))
            }
        };
        Some(finding.because(serves(&nic.name)))
    };
    card.rdma.iter().filter_map(check).collect()
}

fn describe_down(facts: &Facts, nic: &RdmaDevice, finding: Finding) -> Finding {
    let states = nic.ports.iter().filter(|port| port.is_down()).map(|port| {
        let name = format!("{}:{}", nic.name, port.number);
        let state = port.state.as_deref().unwrap_or_default();
        match &port.physical_state {
            Some(physical) => format!("{name} is {state} ({physical})"),
            None => format!("{name} is {state}"),
        }
    });

    let is_unconfigured = |port: &Port| matches!(port.state.as_deref(), Some("INIT" | "ARMED"));
    let has_link = nic.ports.iter().any(is_unconfigured);
    let is_ethernet = nic.ports.iter().any(Port::is_ethernet);
    let by_hand = match (has_link, is_ethernet) {
        (true, _) => {
            "The link is up, and no subnet manager has configured it. Check that one is running."
        }
        (_, true) => {
            "Check that the port's network interface is up, and then the cable and the switch's \
             port."
        }
        _ => "Check the cable and the switch's port.",
    };
    finding
        .about(&nic.name)
        .because_all(states)
        .step(advice::repair(facts, by_hand))
}

fn describe_unbound(facts: &Facts, card: &PciDevice, finding: Finding) -> Finding {
    let (address, holder) = (&card.address, card.driver.as_deref().unwrap_or("no driver"));
    let evidence = format!("{address} is held by {holder}, and has no RDMA device");
    finding
        .about(address)
        .because(evidence)
        .steps(devices::load_rdma_driver(facts, card))
}

fn port_errors(facts: &Facts, nic: &RdmaDevice) -> Option<Finding> {
    let counts = nic.live_ports().flat_map(|port| {
        let name = format!("{}:{}", nic.name, port.number);
        port.error_counts()
            .filter_map(move |(counter, count)| Some(format!("{name} has {counter} {}", count?)))
    });
    let by_hand = "Clean or replace the cable and its transceivers.";
    let mut counts = counts.peekable();
    counts.peek()?;
    let finding = Code::PortErrors
        .warning("a port has counted many link errors")
        .about(&nic.name)
        .because_all(counts)
        .note("The counts run from the driver's load, and so may be old. If they still rise:")
        .step(advice::repair(facts, by_hand));
    Some(finding)
}

/// Those of like `cards` whose firmware is not that of most.
fn firmware_differs(facts: &Facts, cards: &[&Card<'_>]) -> Vec<Finding> {
    let nics = cards.iter().filter_map(|card| card.rdma.first());
    let usual = most_common(nics.clone().filter_map(|nic| nic.firmware.as_ref()));
    let check = |nic: &&RdmaDevice| {
        let (own, usual) = nic.firmware.as_ref().zip(usual)?;
        let by_hand =
            "Bring them to one version with the vendor's tool, unless the difference is intended.";
        (own != usual).then(|| {
            Code::FirmwareDiffers
                .info("NICs of one kind have different firmware")
                .about(&nic.name)
                .because(format!("{} has {own}, and others have {usual}", nic.name))
                .step(advice::repair(facts, by_hand))
        })
    };
    nics.filter_map(check).collect()
}
