// SPDX-License-Identifier: GPL-2.0 OR MIT

//! NICs whose drivers take no route that the host provides.

use super::advice;
use crate::code::{Code, Finding};
use crate::topology::{Card, Nic, Topology};
use rs_peermem_host::facts::Facts;
use rs_peermem_host::{Severity, Step};

/// Whether the NIC takes a route that the rest of the host provides. If that provides none, whether
/// it could take one.
pub fn is_served(facts: &Facts, nic: &Nic<'_>) -> bool {
    let (running, nic) = (&facts.running, nic.rdma);
    let has_core = facts.has_peer_core() != Some(false);
    let has_dma_buf =
        running.driver_is_open != Some(false) && running.imports_dma_bufs != Some(false);
    facts.pins_by_itself(nic) != Some(false)
        || nic.has_unknown_driver()
        || has_core && facts.asks_peer_core(nic)
        || has_dma_buf && facts.imports_dma_bufs(nic)
        || !has_core && !has_dma_buf && facts.could_serve(nic)
}

/// A NIC that no GPU relies on is no fault.
pub fn unsupported_nics(topology: &Topology<'_>, has_served_nic: bool) -> Vec<Finding> {
    let facts = topology.facts;
    let check = |nic: &Nic<'_>| {
        let rdma = nic.rdma;
        let has_nic = |card: &Card<'_>| card.rdma.iter().any(|it| it.name == rdma.name);
        let is_own = |gpu| topology.own_card(gpu).is_some_and(has_nic);
        let severity = match has_served_nic {
            false => Severity::Error,
            true if nic.management.is_none() && topology.usable_gpus().any(is_own) => {
                Severity::Warning
            }
            true => Severity::Info,
        };
        let subject = match &rdma.driver {
            Some(driver) => format!("{}'s driver, {driver},", rdma.name),
            None => format!("{} is a software device, and", rdma.name),
        };
        let finding = Code::NicUnsupported
            .finding(severity, "a NIC cannot reach GPU memory")
            .about(&rdma.name);
        let (lack, fix) = if rdma.is_driven_by("mlx4") {
            let fix = Step::note(
                "A ConnectX-3 needs MLNX_OFED 4.9, the last release that has its driver.",
            );
            (
                "imports no dma-buf, and there is no peer-memory core",
                vec![fix],
            )
        } else if facts.imports_dma_bufs(rdma) && facts.running.driver_is_open == Some(false) {
            (
                "asks no peer-memory core here, and dma-buf is unavailable",
                advice::open_driver(facts),
            )
        } else {
            let fix = Step::note(
                "For GPU traffic use the vendor's own driver, a newer kernel, or another NIC, \
                 such as a ConnectX-4 or later.",
            );
            (
                "neither asks a peer-memory core nor imports dma-bufs here",
                vec![fix],
            )
        };
        finding
            .because(format!("{subject} {lack}"))
            .steps(match severity {
                Severity::Info => vec![Step::note("Nothing, unless it is meant for GPU traffic.")],
                _ => fix,
            })
    };
    let nics = topology.nics.iter().filter(|nic| nic.is_physical());
    nics.filter(|nic| !is_served(facts, nic) && (has_served_nic || nic.management.is_none()))
        .map(check)
        .collect()
}
