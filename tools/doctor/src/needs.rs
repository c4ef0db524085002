// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What RDMA to a GPU needs, in the order of root causes. This one table gives each route's
//! verdict, the order of the findings, and what was not checked.

use crate::checks::{
    devices, libraries, limits, links, pcie, platform, ports, readiness, roce, software,
};
use crate::checks::{Condition, Context, Unread};
use crate::code::Finding;
use crate::routes::{Route, RouteStatus, Routes, State};
use crate::topology::Topology;
use rs_peermem_host::Severity;

struct Need {
    kind: Kind,
    unread: fn(&Topology<'_>) -> Vec<Unread>,
    findings: fn(&Context<'_>) -> Vec<Finding>,
}

type Conditions = fn(&Topology<'_>, Route) -> Vec<Condition>;

enum Kind {
    /// No route works without it. Its findings are left out while a need in `after` is unmet, since
    /// their advice would then be of no use.
    Essential {
        name: Name,
        layer: Layer,
        conditions: Conditions,
        after: &'static [Name],
    },
    /// It matters once some route works.
    Desirable,
    /// It matters once a job could use some port.
    DesirableOfPorts,
}

#[derive(Clone, Copy, PartialEq)]
enum Name {
    Platform,
    Gpu,
    RdmaDevice,
    DeviceNodes,
    LivePort,
    Gid,
    Path,
    Software,
    Pinning,
}

/// A route's verdict names what is lacking in its set-up before a fault in its hardware.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    SetUp,
    Hardware,
}

const fn essential(
    name: Name,
    layer: Layer,
    after: &'static [Name],
    conditions: Conditions,
) -> Kind {
    Kind::Essential {
        name,
        layer,
        conditions,
        after,
    }
}

use {Layer::*, Name::*};
const DEVICES: &[Name] = &[Platform, Gpu, RdmaDevice];
const PORTS: &[Name] = &[Platform, Gpu, RdmaDevice, DeviceNodes, LivePort, Gid];

#[rustfmt::skip]
const NEEDS: &[Need] = &[
    need(essential(Platform, SetUp, &[], platform::conditions), nothing, platform::check),
    need(essential(Gpu, SetUp, &[Platform], devices::has_gpu), devices::unread_pci, devices::missing_gpus),
    need(essential(RdmaDevice, SetUp, &[Platform], devices::has_nic), devices::unread_nics, devices::missing_nics),
    need(essential(DeviceNodes, Hardware, &[Platform, Gpu], devices::has_nodes), nothing, devices::missing_nodes),
    need(essential(LivePort, Hardware, DEVICES, ports::has_live_port), nothing, ports::lost_or_dead),
    need(essential(Gid, Hardware, &[Platform, Gpu, RdmaDevice, DeviceNodes, LivePort], roce::has_gid), roce::unread, roce::no_gid),
    need(essential(Path, Hardware, DEVICES, pcie::has_path), nothing, pcie::obstacles),
    need(essential(Software, SetUp, &[Platform, RdmaDevice], software::conditions), software::unread, software::check),
    need(essential(Pinning, Hardware, DEVICES, limits::can_pin), nothing, limits::kexec_handover),
    need(Kind::DesirableOfPorts, nothing, software::unused_nics),
    need(Kind::DesirableOfPorts, ports::unread, ports::check),
    need(Kind::DesirableOfPorts, nothing, roce::check),
    need(Kind::Desirable, nothing, libraries::check),
    need(Kind::Desirable, readiness::unread, readiness::check),
    need(Kind::Desirable, limits::unread, limits::check),
    need(Kind::Desirable, pcie::unread, pcie::check),
    need(Kind::Desirable, links::unread, links::check),
    need(Kind::Desirable, nothing, platform::virtual_machine),
];

const fn need(
    kind: Kind,
    unread: fn(&Topology<'_>) -> Vec<Unread>,
    findings: fn(&Context<'_>) -> Vec<Finding>,
) -> Need {
    Need {
        kind,
        unread,
        findings,
    }
}

fn nothing(_: &Topology<'_>) -> Vec<Unread> {
    Vec::new()
}

fn verdict(conditions: &[Condition]) -> (State, Option<String>) {
    let first = |wanted| conditions.iter().find(|(holds, _)| *holds == wanted);
    match (first(Some(false)), first(None)) {
        (Some((_, lack)), _) => (State::Unavailable, Some((*lack).into())),
        (None, Some((_, lack))) => (State::Unknown, Some(format!("it may be that {lack}"))),
        (None, None) => (State::Works, None),
    }
}

pub fn routes(topology: &Topology<'_>, required: &[Route]) -> Routes {
    let status = |route| status(topology, route);
    Routes {
        peer_memory: status(Route::PeerMemory),
        dma_buf: status(Route::DmaBuf),
        host_memory: required
            .contains(&Route::HostMemory)
            .then(|| status(Route::HostMemory)),
    }
}

fn status(topology: &Topology<'_>, route: Route) -> RouteStatus {
    let of_layer = |wanted| -> Vec<Condition> {
        let of_need = |need: &Need| match need.kind {
            Kind::Essential {
                layer, conditions, ..
            } if layer == wanted => conditions(topology, route),
            _ => Vec::new(),
        };
        NEEDS.iter().flat_map(of_need).collect()
    };
    let set_up = of_layer(SetUp);
    let (state, lack) = verdict(&[&set_up[..], &of_layer(Hardware)].concat());
    RouteStatus {
        route,
        state,
        reason: lack.unwrap_or_else(|| software::how_it_works(topology, route)),
        software: verdict(&set_up).0,
    }
}

#[derive(Default)]
pub struct Findings {
    /// Why a route that is wanted does not work, the root cause first.
    pub causes: Vec<Finding>,
    pub others: Vec<Finding>,
}

pub fn findings(context: &Context<'_>) -> Findings {
    let Context {
        topology,
        routes,
        required,
    } = *context;
    let wants_only_host_memory =
        !required.is_empty() && required.iter().all(|route| *route == Route::HostMemory);
    let uses_host_memory = wants_only_host_memory || topology.facts.has_only_host_memory();
    let usable: &[Route] = if uses_host_memory {
        &[Route::HostMemory]
    } else {
        &Route::OF_GPU
    };
    let (mut findings, mut unmet) = (Findings::default(), Vec::new());
    for need in NEEDS {
        let follows = |after: &[Name]| !after.iter().any(|name| unmet.contains(name));
        let Kind::Essential {
            name,
            conditions,
            after,
            ..
        } = need.kind
        else {
            let is_reached = match need.kind {
                Kind::DesirableOfPorts => follows(PORTS),
                _ if uses_host_memory => follows(PORTS),
                _ => {
                    routes.all().any(|status| status.state == State::Works)
                        || follows(PORTS)
                            && unmet.is_empty()
                            && software::has_unknown_driver(topology)
                }
            };
            findings.others.extend(
                is_reached
                    .then(|| (need.findings)(context))
                    .into_iter()
                    .flatten(),
            );
            continue;
        };
        let state = |route: &Route| verdict(&conditions(topology, *route)).0;
        let is_lacking = |route: &Route| state(route) != State::Works;
        let mut found = if follows(after) {
            (need.findings)(context)
        } else {
            Vec::new()
        };
        let is_cause = match required {
            [] => Route::OF_GPU.iter().all(is_lacking),
            _ => required.iter().any(is_lacking),
        };
        // What stops only the routes to GPU memory is then no fault.
        if wants_only_host_memory && !is_cause && Route::OF_GPU.iter().any(is_lacking) {
            found
                .iter_mut()
                .for_each(|finding| finding.severity = Severity::Info);
        }
        match is_cause && routes.first_lacking(required).is_some() {
            true => findings.causes.extend(found),
            false => findings.others.extend(found),
        }
        if usable
            .iter()
            .all(|route| state(route) == State::Unavailable)
        {
            unmet.push(name);
        }
    }
    findings
}

pub fn not_checked(topology: &Topology<'_>) -> Vec<&'static str> {
    let all = NEEDS.iter().flat_map(|need| (need.unread)(topology));
    all.filter_map(|(is_unread, what)| is_unread.then_some(what))
        .collect()
}
