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

/// Its kind, what could not be read of it, and its findings.
struct Need(Kind, Unreads, fn(&Context<'_>) -> Vec<Finding>);

type Unreads = fn(&Topology<'_>) -> Vec<Unread>;
type Conditions = fn(&Topology<'_>, Route) -> Vec<Condition>;

enum Kind {
    /// No route works without it. Its findings are left out while one of the needs that it lists is
    /// unmet, since their advice would then be of no use.
    Essential(Name, Layer, &'static [Name], Conditions),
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

use {Kind::*, Layer::*, Name::*};
const DEVICES: &[Name] = &[Platform, Gpu, RdmaDevice];
const PORTS: &[Name] = &[Platform, Gpu, RdmaDevice, DeviceNodes, LivePort, Gid];

#[rustfmt::skip]
const NEEDS: &[Need] = &[
    Need(Essential(Platform, SetUp, &[], platform::conditions), nothing, platform::check),
    Need(Essential(Gpu, SetUp, &[Platform], devices::has_gpu), devices::unread_pci, devices::missing_gpus),
    Need(Essential(RdmaDevice, SetUp, &[Platform], devices::has_nic), devices::unread_nics, devices::missing_nics),
    Need(Essential(DeviceNodes, Hardware, &[Platform, Gpu], devices::has_nodes), nothing, devices::missing_nodes),
    Need(Essential(LivePort, Hardware, DEVICES, ports::has_live_port), nothing, ports::lost_or_dead),
    Need(Essential(Gid, Hardware, &[Platform, Gpu, RdmaDevice, DeviceNodes, LivePort], roce::has_gid), roce::unread, roce::no_gid),
    Need(Essential(Path, Hardware, DEVICES, pcie::has_path), nothing, pcie::obstacles),
    Need(Essential(Software, SetUp, &[Platform, RdmaDevice], software::conditions), software::unread, software::check),
    Need(Essential(Pinning, Hardware, DEVICES, limits::can_pin), nothing, limits::kexec_handover),
    Need(DesirableOfPorts, nothing, software::unused_nics),
    Need(DesirableOfPorts, ports::unread, ports::check),
    Need(DesirableOfPorts, nothing, roce::check),
    Need(Desirable, nothing, libraries::check),
    Need(Desirable, readiness::unread, readiness::check),
    Need(Desirable, limits::unread, limits::check),
    Need(Desirable, pcie::unread, pcie::check),
    Need(Desirable, links::unread, links::check),
    Need(Desirable, nothing, platform::virtual_machine),
];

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
        let of_need = |need: &Need| match need.0 {
            Essential(_, layer, _, conditions) if layer == wanted => conditions(topology, route),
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
    let (topology, routes, required) = (context.topology, context.routes, context.required);
    let wants_only_host_memory =
        !required.is_empty() && required.iter().all(|route| *route == Route::HostMemory);
    let uses_host_memory = wants_only_host_memory || topology.facts.has_only_host_memory();
    let usable: &[Route] = if uses_host_memory {
        &[Route::HostMemory]
    } else {
        &Route::OF_GPU
    };
    let (mut findings, mut unmet) = (Findings::default(), Vec::new());
    for Need(kind, _, check) in NEEDS {
        let follows = |after: &[Name]| !after.iter().any(|name| unmet.contains(name));
        let may_work = || unmet.is_empty() && software::has_unknown_driver(topology);
        let is_reached = match kind {
            Essential(_, _, after, _) => follows(after),
            Desirable if !uses_host_memory => routes.working().next().is_some() || may_work(),
            Desirable | DesirableOfPorts => follows(PORTS),
        };
        let mut found = if is_reached { check(context) } else { vec![] };
        let Essential(name, _, _, conditions) = *kind else {
            findings.others.extend(found);
            continue;
        };
        let state = |route: &Route| verdict(&conditions(topology, *route)).0;
        let is_lacking = |route: &Route| state(route) != State::Works;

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
        if usable.iter().all(|it| state(it) == State::Unavailable) {
            unmet.push(name);
        }
    }
    findings
}

pub fn not_checked(topology: &Topology<'_>) -> Vec<&'static str> {
    let all = NEEDS.iter().flat_map(|Need(_, unread, _)| unread(topology));
    all.filter_map(|(is_unread, what)| is_unread.then_some(what))
        .collect()
}
