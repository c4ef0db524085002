// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What each route needs of the GPU driver, the RDMA stack and the NICs' drivers.

use super::{advice, client, drivers, ofed, Condition, Context, Unread};
use crate::code::{Code, Finding};
use crate::routes::{Route, RouteStatus, Routes, State};
use crate::topology::Topology;
use itertools::chain;
use rs_peermem_host::facts::{Client, Facts, PciDevice};
use rs_peermem_host::{Severity, Step};

pub fn conditions(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    let (facts, running) = (topology.facts, &topology.facts.running);
    let is_taken = topology.any_data_nic(|nic| topology.takes(route, nic));
    let is_in_doubt = is_taken == Some(false) && has_unknown_driver(topology);
    let mut conditions = vec![(Some(!lacks_uverbs(facts)), "ib_uverbs is not loaded")];
    match (route, pins_by_itself(topology)) {
        (Route::HostMemory, _) => {}
        // Such a driver may call nv-p2p itself, with no core and no client.
        (Route::PeerMemory, Some(false)) if is_in_doubt => {
            conditions.push((None, "the NIC's own driver takes no GPU pointer"))
        }
        (Route::PeerMemory, Some(false)) => {
            let has_efa = topology.any_data_nic(|nic| nic.rdma.is_efa()) == Some(true);
            let has_client = !running.clients().is_empty();
            conditions.extend([
                (
                    Some(!has_efa),
                    "EFA's driver cannot pin GPU memory without efa_nv_peermem",
                ),
                (
                    facts.has_peer_core(),
                    "the RDMA stack that is running has no peer-memory core",
                ),
                (is_taken, "no NIC's driver asks the peer-memory core"),
                (
                    Some(running.driver_has_nv_p2p != Some(false)),
                    "the GPU driver has no nv-p2p",
                ),
                (
                    (has_client || running.modules.is_some()).then_some(has_client),
                    "no peer-memory client is loaded",
                ),
            ]);
        }
        (Route::PeerMemory, pins) => conditions.push((pins, "EFA's driver cannot pin GPU memory")),
        (Route::DmaBuf, _) => conditions.extend([
            (
                Some(!facts.is_jetson()),
                "Jetson's nv-p2p does not suit dma-buf",
            ),
            (
                running.driver_is_open,
                "the GPU driver is the proprietary one, which exports no dma-buf",
            ),
            (
                running.imports_dma_bufs,
                "the RDMA stack that is running imports no dma-buf",
            ),
            (
                is_taken.filter(|_| !is_in_doubt),
                "no NIC's driver imports dma-bufs",
            ),
        ]),
    }
    conditions
}

pub fn how_it_works(topology: &Topology<'_>, route: Route) -> String {
    let running = &topology.facts.running;
    match (route, running.rs_peermem_backend.as_deref()) {
        (Route::PeerMemory, _) if pins_by_itself(topology) == Some(true) => {
            "through EFA's own driver, so rs_peermem is not needed".into()
        }
        (Route::PeerMemory, _) => format!("through {}", running.clients().join(" and ")),
        (Route::DmaBuf, Some("dma-buf")) => "by CUDA's export, or by rs_peermem's".into(),
        (Route::DmaBuf, _) => "by CUDA's export".into(),
        (Route::HostMemory, _) => "by plain ibv_reg_mr on cudaHostAlloc memory".into(),
    }
}

/// Whether some NIC's driver takes a GPU pointer with no peer-memory core.
fn pins_by_itself(topology: &Topology<'_>) -> Option<bool> {
    let has =
        |answer| topology.any_data_nic(|nic| topology.facts.pins_by_itself(nic.rdma) == answer);
    let mut answers = [Some(true), None].into_iter();
    answers
        .find(|answer| has(*answer) == Some(true))
        .unwrap_or(Some(false))
}

pub fn has_unknown_driver(topology: &Topology<'_>) -> bool {
    topology.any_data_nic(|nic| nic.rdma.has_unknown_driver()) == Some(true)
}

fn lacks_uverbs(facts: &Facts) -> bool {
    let running = &facts.running;
    let is_unlisted = running.module("ib_core").is_some() && running.module("ib_uverbs").is_none();
    is_unlisted && running.has_uverbs == Some(false)
}

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let (facts, running) = (topology.facts, &topology.facts.running);
    let idle_client = facts
        .client()
        .filter(|_| running.clients().is_empty() && running.has_peer_core == Some(true));
    vec![
        (
            running.modules.is_none(),
            "the loaded modules (/proc/modules)",
        ),
        (
            running.has_peer_core.is_none(),
            "the RDMA core's abilities (/proc/kallsyms)",
        ),
        (
            facts.kernel().is_none(),
            "the running kernel's installed modules (/lib/modules)",
        ),
        (
            facts.clients.iter().any(|client| client.is_unreadable),
            "a peer-memory client whose file is damaged or unreadable",
        ),
        (
            facts.system.enforces_signatures
                && idle_client.is_some_and(|client| client.is_trusted.is_none()),
            "whether the module's signer is trusted (needs root)",
        ),
        (
            has_unknown_driver(topology),
            "whether a vendor's own NIC driver reaches GPU memory (rs-peermem selftest tells)",
        ),
    ]
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let (topology, facts) = (context.topology, context.topology.facts);
    let mut findings = Vec::from_iter(ofed::check(facts));
    let no_uverbs = || {
        Code::NoRoute
            .error("no program can open an RDMA device")
            .because("ib_uverbs is not loaded")
            .run("sudo modprobe ib_uverbs")
    };
    if facts.has_only_host_memory() {
        return Vec::from_iter(lacks_uverbs(facts).then(no_uverbs));
    }
    if facts.any_gpu(PciDevice::is_usable_gpu) == Some(false) {
        return findings;
    }
    if topology.any_data_nic(|nic| drivers::is_served(facts, nic)) == Some(false) {
        return match findings.is_empty() {
            true => drivers::unsupported_nics(topology, false),
            false => findings,
        };
    }
    if lacks_uverbs(facts) && findings.is_empty() {
        return vec![no_uverbs()];
    }
    if findings.is_empty() && pins_by_itself(topology) == Some(false) {
        findings = match context.routes.peer_memory.software == State::Unknown
            && has_unknown_driver(topology)
        {
            true => Vec::from_iter(client_may_help(facts)),
            false => peer_memory(context),
        };
    }
    let dma_buf = &context.routes.dma_buf;
    let is_explained = findings.iter().any(|finding| finding.code == Code::NoRoute);
    if context.required.contains(&Route::DmaBuf)
        && dma_buf.software == State::Unavailable
        && !is_explained
    {
        findings.insert(0, unavailable(topology, dma_buf));
    }
    findings
}

/// For a NIC whose driver may ask the peer-memory core.
fn client_may_help(facts: &Facts) -> Option<Finding> {
    let is_idle = facts.running.has_peer_core == Some(true)
        && facts.running.modules.is_some()
        && facts.running.clients().is_empty();
    is_idle.then(|| client::not_loaded(facts, Severity::Warning, facts.client()))
}

/// The NICs that take no route, on a host where others do.
pub fn unused_nics(context: &Context<'_>) -> Vec<Finding> {
    let (topology, facts) = (context.topology, context.topology.facts);
    match topology.any_data_nic(|nic| drivers::is_served(facts, nic)) != Some(false)
        && ofed::check(facts).is_none()
        && !facts.has_only_host_memory()
    {
        true => drivers::unsupported_nics(topology, true),
        false => Vec::new(),
    }
}

fn peer_memory(context: &Context<'_>) -> Vec<Finding> {
    let (topology, facts, routes) = (context.topology, context.topology.facts, context.routes);
    let is_required = context.required.contains(&Route::PeerMemory);
    // The GPU Operator loads its own client, whatever the host has installed.
    let client = facts
        .client()
        .filter(|client| !facts.installed.has_gpu_operator || client.name == "rs_peermem");
    let is_idle = facts.running.clients().is_empty() && facts.running.rs_peermem_backend.is_none();
    let faults = client
        .filter(|_| is_idle)
        .map_or_else(Vec::new, |client| client::faults(facts, client));
    let stub = client.filter(|client| client.is_stub && facts.running.clients().is_empty());
    let is_asked = topology.any_data_nic(|nic| facts.asks_peer_core(nic.rdma)) != Some(false);
    let can_use_core = is_asked && facts.running.driver_has_nv_p2p != Some(false);
    let has_core = facts.has_peer_core().map(|has| has && can_use_core);
    match (has_core, routes.dma_buf.software) {
        (None, _) => Vec::new(),
        (Some(true), _) if !faults.is_empty() => faults,
        (Some(true), dma_buf) => {
            let stub = stub.map(|stub| {
                client::stub(stub)
                    .note("It was built before OFED was there.")
                    .steps(advice::rebuild(facts, &stub.name))
            });
            let severity = match dma_buf == State::Works && !is_required {
                true => Severity::Warning,
                false => Severity::Error,
            };
            let is_absent = facts.running.modules.is_some() && facts.running.clients().is_empty();
            let absent = is_absent.then(|| client::not_loaded(facts, severity, client));
            chain(stub, absent).collect()
        }
        (Some(false), State::Works) => {
            let stub = stub.map(|stub| {
                client::stub(stub)
                    .note("No build of it can work without a peer-memory core. Do not load it.")
            });
            let required = is_required.then(|| unavailable(topology, &routes.peer_memory));
            chain!(required, faults, [dma_buf_only(topology)], stub).collect()
        }
        (Some(false), State::Unavailable) => {
            chain([no_route(topology, routes, stub)], faults).collect()
        }
        (Some(false), State::Unknown) => faults,
    }
}

/// For a route that the user asked for, on a host where the other one is set up.
fn unavailable(topology: &Topology<'_>, status: &RouteStatus) -> Finding {
    let fix = match status.route {
        Route::PeerMemory => advice::peer_memory(topology),
        _ => open_dma_buf(topology),
    };
    let (title, reason) = (status.route.title(), &status.reason);
    Code::RouteUnavailable
        .error(format!("{title} is required, and {reason}"))
        .because("--require names this route")
        .steps(fix)
}

fn open_dma_buf(topology: &Topology<'_>) -> Vec<Step> {
    let facts = topology.facts;
    if facts.is_jetson() {
        return vec![Step::note("Jetson has only the peer-memory route.")];
    }
    let mut steps = Vec::new();
    if facts.running.driver_is_open == Some(false) {
        steps.extend(advice::open_driver(facts));
    }
    if facts.running.imports_dma_bufs == Some(false) {
        steps.push(Step::note(
            "For dma-buf, boot Linux 5.12 or later. An OFED must be built for that kernel.",
        ));
    }
    if topology.any_data_nic(|nic| facts.imports_dma_bufs(nic.rdma)) == Some(false) {
        steps.push(Step::note(
            "For dma-buf, use a newer kernel or the vendor's driver, if either imports dma-bufs \
             for this NIC.",
        ));
    }
    steps
}

fn dma_buf_only(topology: &Topology<'_>) -> Finding {
    let summary =
        "ibv_reg_mr on a GPU pointer fails with \"Bad address\" (EFAULT) here; only dma-buf works";
    let evidence = match topology.any_data_nic(|nic| topology.facts.asks_peer_core(nic.rdma)) {
        Some(false) => "no NIC here has a driver that asks a peer-memory core",
        _ if topology.facts.running.driver_has_nv_p2p == Some(false) => {
            "the GPU driver has no nv-p2p, which a peer-memory client needs"
        }
        _ => "the RDMA stack has no peer-memory core, and the GPU driver is the open one",
    };
    Code::DmaBufOnly
        .warning(summary)
        .because(evidence)
        .note(
            "NCCL, UCX and NVSHMEM use dma-buf by themselves. libfabric may still register by \
             address.",
        )
        .note("Start a program that fails as: rs-peermem run -- PROGRAM")
        .note("For the other route, see: rs-peermem doctor --require peer-memory")
}

/// The cheapest fix comes first.
fn no_route(topology: &Topology<'_>, routes: &Routes, stub: Option<&Client>) -> Finding {
    let reasons = routes
        .all()
        .filter(|status| status.state != State::Works)
        .map(|status| format!("{}: {}", status.route.title(), status.reason));
    let stub = stub.map(|stub| format!("{} is a stub, as it was built with no core", stub.file));
    Code::NoRoute
        .error("neither route to GPU memory is available")
        .because_all(reasons.chain(stub))
        .steps(open_dma_buf(topology))
        .steps(advice::peer_memory(topology))
}
