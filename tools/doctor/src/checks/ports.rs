// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The health of the NICs that carry the GPUs' traffic.

use super::{advice, devices, Condition, Context, Unread};
use crate::code::{Code, Finding};
use crate::routes::Route;
use crate::topology::Nic;
use crate::topology::{Card, Topology};
use rs_peermem_host::facts::{Facts, PciDevice, Port, RdmaDevice};
use rs_peermem_host::gigabits;

pub fn has_live_port(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    vec![(
        Some(topology.any_nic_for(route, Nic::is_ready)),
        "no port for GPU traffic is active",
    )]
}

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let nics = || topology.data_cards().flat_map(|card| &card.rdma);
    let any_port = |test: fn(&Port) -> bool| {
        nics().any(|nic| nic.ports.is_empty() || nic.ports.iter().any(test))
    };
    vec![
        (
            any_port(|port| {
                !port.is_down() && (port.state.is_none() || port.megabits_per_second.is_none())
            }),
            "each port's state and rate",
        ),
        (
            any_port(|port| port.errors.is_none()),
            "the ports' error counters",
        ),
        (
            nics().any(|nic| nic.firmware.is_none()),
            "the NICs' firmware",
        ),
    ]
}

/// Empty if some port for GPU traffic is live, and open to programs here.
pub fn no_live_port(context: &Context<'_>) -> Vec<Finding> {
    let (topology, facts) = (context.topology, context.topology.facts);
    let serving = || {
        topology
            .nics
            .iter()
            .filter(|nic| facts.could_serve(nic.rdma))
    };
    if serving().any(|nic| nic.is_ready()) {
        return Vec::new();
    }
    let error = || Finding::error(Code::NoLivePort, "no port for GPU traffic is active");
    let down = serving()
        .filter(|nic| nic.rdma.is_down && nic.management.is_none() && nic.parent.is_none());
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
        let others = topology
            .cards
            .iter()
            .filter(|card| card.management.is_some() && card.is_live());
        first.evidence.extend(others.filter_map(|card| {
            Some(format!(
                "{} is active, and is taken for a management NIC",
                card.rdma.first()?.name
            ))
        }));
    }
    findings
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    let failed = topology.failed_cards().into_iter();
    let mut findings: Vec<Finding> = failed
        .flat_map(|(card, gpus)| failed_card(topology.facts, card, &gpus))
        .collect();
    for card in topology.data_cards() {
        findings.extend(
            card.rdma
                .iter()
                .filter_map(|nic| port_errors(topology.facts, nic)),
        );
        findings.extend(firmware_differs(topology, card));
    }
    findings
}

fn failed_card(facts: &Facts, card: &Card<'_>, gpus: &[&PciDevice]) -> Vec<Finding> {
    let addresses: Vec<&str> = gpus.iter().map(|gpu| &*gpu.address).collect();
    let serves = |name: &str| {
        format!(
            "{name} is among the nearest NICs of GPU {}",
            addresses.join(", ")
        )
    };
    if card.rdma.is_empty() {
        let finding = Finding::warning(Code::NicUnbound, "a GPU's own NIC has no RDMA device");
        return vec![
            describe_unbound(facts, card.device, finding).because(serves(&card.device.address))
        ];
    }
    let check = |nic: &&RdmaDevice| {
        let finding = match card.expected_rate {
            None => describe_down(
                facts,
                nic,
                Finding::warning(Code::NicDown, "a GPU's own NIC is down"),
            ),
            Some(usual) => Finding::warning(
                Code::NicSlow,
                "a GPU's own NIC is slower than the others of its kind",
            )
            .about(&nic.name)
            .because(format!(
                "{} runs at {}, and the others at {}",
                nic.name,
                gigabits(nic.rate()?),
                gigabits(usual)
            ))
            .step(advice::repair(
                facts,
                "Check the cable, the transceivers, and the speed that the switch's port is set \
                 to.",
            )),
        };
        Some(finding.because(serves(&nic.name)))
    };
    card.rdma.iter().filter_map(check).collect()
}

fn describe_down(facts: &Facts, nic: &RdmaDevice, finding: Finding) -> Finding {
    let states = nic.ports.iter().map(|port| {
        let physical = port
            .physical_state
            .as_ref()
            .map(|state| format!(" ({state})"));
        let state = port.state.as_deref().unwrap_or_default();
        format!(
            "{}:{} is {state}{}",
            nic.name,
            port.number,
            physical.unwrap_or_default()
        )
    });

    let has_link = nic
        .ports
        .iter()
        .any(|port| matches!(port.state.as_deref(), Some("INIT" | "ARMED")));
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
    let holder = card.driver.as_deref().unwrap_or("no driver");
    finding
        .about(&card.address)
        .because(format!(
            "{} is held by {holder}, and has no RDMA device",
            card.address
        ))
        .steps(devices::load_rdma_driver(facts, card))
}

fn port_errors(facts: &Facts, nic: &RdmaDevice) -> Option<Finding> {
    let counts = nic.live_ports().flat_map(|port| {
        port.error_counts().filter_map(move |(counter, count)| {
            Some(format!(
                "{}:{} has {counter} {}",
                nic.name, port.number, count?
            ))
        })
    });
    let finding = Finding::warning(Code::PortErrors, "a port has counted many link errors")
        .about(&nic.name)
        .because_all(counts)
        .note("The counts run from the driver's load, and so may be old. If they still rise:")
        .step(advice::repair(
            facts,
            "Clean or replace the cable and its transceivers.",
        ));
    (!finding.evidence.is_empty()).then_some(finding)
}

/// Reports a card whose firmware is not that of most like cards.
fn firmware_differs<'a>(topology: &Topology<'a>, card: &Card<'a>) -> Option<Finding> {
    let firmware = |card: &Card<'a>| card.rdma.first()?.firmware.as_deref();
    let (nic, own) = (card.rdma.first()?, firmware(card)?);
    let mut all: Vec<&str> = topology
        .data_cards()
        .filter(|other| other.is_like(card))
        .filter_map(firmware)
        .collect();
    all.sort_unstable();
    let usual = all
        .chunk_by(|a, b| a == b)
        .max_by_key(|equal| equal.len())?[0];
    (own != usual).then(|| {
        Finding::info(
            Code::FirmwareDiffers,
            "NICs of one kind have different firmware",
        )
        .about(&nic.name)
        .because(format!("{} has {own}, and others have {usual}", nic.name))
        .step(advice::repair(
            topology.facts,
            "Bring them to one version with the vendor's tool, unless the difference is intended.",
        ))
    })
}
