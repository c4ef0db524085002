// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a RoCE port needs besides a link: a GID, an address, and the MTU of its like.

use super::{Condition, Context, Unread};
use crate::code::{Code, Finding};
use crate::routes::Route;
use crate::topology::{Card, Key, Nic, Topology};
use rs_peermem_host::facts::{Container, Facts, GidKind, Port, RdmaDevice, Roce};
use std::collections::BTreeMap;

pub fn has_gid(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    let has_one =
        topology.any_nic_for(route, Nic::is_ready) || !topology.any_nic_for(route, Nic::is_live);
    vec![(Some(has_one), "no RoCE port has a GID")]
}

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let nics = topology.data_cards().flat_map(|card| &card.rdma);
    let ports: Vec<_> = nics
        .flat_map(|nic| nic.usable_ports())
        .filter(|port| port.is_ethernet())
        .collect();
    let lacks_gid = ports.iter().any(|port| port.roce.is_none());
    let lacks_mtu = |port: &&Port| port.roce.as_ref().is_none_or(|roce| roce.mtu.is_none());
    vec![
        (lacks_gid, "the RoCE ports' GIDs"),
        (ports.iter().any(lacks_mtu), "the RoCE ports' MTU"),
    ]
}

/// Empty if some port for GPU traffic has one.
pub fn no_gid(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    let serving = || topology.nics.iter().filter(|nic| topology.could_serve(nic));
    let live = || serving().filter(|nic| nic.is_live());
    if live().any(Nic::is_ready) {
        return Vec::new();
    }
    let error = || Code::NoGid.error("no RoCE port has a GID, so no connection can be made");
    live()
        .map(|nic| describe_no_gid(topology.facts, nic.rdma, error()))
        .collect()
}

pub fn own_nic_lacks_gid(facts: &Facts, nic: &RdmaDevice) -> Finding {
    describe_no_gid(
        facts,
        nic,
        Code::NoGid.warning("a GPU's own NIC has no GID"),
    )
}

fn describe_no_gid(facts: &Facts, nic: &RdmaDevice, finding: Finding) -> Finding {
    let fix = match facts.system.container {
        Some(Container::Docker) => {
            "Start the container with `--network host`, or on a macvlan network of the NIC's \
             interface."
        }
        Some(Container::Kubernetes) => {
            "Give the pod host networking (hostNetwork: true), or a macvlan or SR-IOV interface on \
             the NIC."
        }
        Some(Container::Other) => {
            "Use the host network, or give the container a macvlan interface on the NIC."
        }
        None => {
            "Bring the NIC's interface up, with an address. If it was given to a pod, use \
             --for-node."
        }
    };
    let name = &nic.name;
    let evidence =
        format!("{name} is active, and has no GID of an interface in this network namespace");
    finding.about(name).because(evidence).note(fix)
}

/// The card's usable RoCE ports, each with its NIC and its number.
fn ports<'a>(card: &'a Card<'a>) -> impl Iterator<Item = (&'a RdmaDevice, u32, &'a Roce)> {
    card.rdma.iter().flat_map(|nic| {
        nic.usable_ports()
            .filter_map(move |port| Some((*nic, port.number, port.roce.as_ref()?)))
    })
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    let mut largest: BTreeMap<Key, &Roce> = BTreeMap::new();
    for card in topology.cards_in_use() {
        for (.., roce) in ports(card) {
            let known = largest.entry(card.key).or_insert(roce);
            if roce.mtu > known.mtu {
                *known = roce;
            }
        }
    }
    let mut findings = Vec::new();
    for card in topology.cards_in_use() {
        for (nic, number, roce) in ports(card) {
            let port = format!("{}:{number}", nic.name);
            let found = [
                no_address(&port, roce),
                mtu_differs(&port, roce, largest[&card.key]),
                bond_degraded(&port, roce),
            ];
            findings.extend(found.into_iter().flatten().map(|it| it.about(&nic.name)));
        }
        // If the whole card has none, the check of the cards says so.
        if !card.lacks_gid() {
            let without = card.rdma.iter().filter(|nic| nic.lacks_gid());
            findings.extend(without.map(|nic| own_nic_lacks_gid(topology.facts, nic)));
        }
    }
    findings
}

fn no_address(port: &str, roce: &Roce) -> Option<Finding> {
    (roce.gid?.kind == GidKind::LinkLocal).then(|| {
        Code::NoAddress
            .warning("a RoCE port has only a link-local GID, which crosses no router")
            .because(format!(
                "the interface of {port} has no IPv4 address, and no global IPv6 one"
            ))
            .note("Give the interface an address. This names it:")
            .run("rdma link")
    })
}

fn mtu_differs(port: &str, roce: &Roce, largest: &Roce) -> Option<Finding> {
    let (own, others) = (roce.describe_mtu()?, largest.describe_mtu()?);
    let fix = "Set one MTU on every rail, and on the switches' ports. This names the interfaces:";
    (roce.rdma_mtu() < largest.rdma_mtu()).then(|| {
        Code::MtuDiffers
            .warning("a RoCE port has a smaller MTU than others of its kind")
            .because(format!("{port} has an MTU of {own}, and others {others}"))
            .note(fix)
            .run("rdma link")
    })
}

fn bond_degraded(port: &str, roce: &Roce) -> Option<Finding> {
    let (active, all) = (roce.bond?.active_members, roce.bond?.members);
    (active < all).then(|| {
        Code::NicHalfDown
            .warning("a member of a NIC's bond is down")
            .because(format!(
                "the bond of {port} has {active} of {all} members active"
            ))
            .note("Check the cable and the switch's port of the member that this shows:")
            .run("cat /proc/net/bonding/*")
    })
}
