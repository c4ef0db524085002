// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What RDMA to a GPU needs, in the order of root causes. This one table gives each route's verdict,
//! the order of the findings, and what was not checked.

use crate::checks::{devices, limits, links, pcie, platform, ports, readiness, software};
use crate::checks::{Condition, Context, Unread};
use crate::code::Finding;
use crate::routes::{Route, RouteStatus, Routes, State};
use crate::topology::Topology;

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
    Path,
    Software,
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
const PORTS: &[Name] = &[Platform, Gpu, RdmaDevice, DeviceNodes, LivePort];

#[rustfmt::skip]
const NEEDS: &[Need] = &[
    need(essential(Platform, SetUp, &[], platform::conditions), nothing, platform::check),
    need(essential(Gpu, SetUp, &[Platform], devices::has_gpu), devices::unread_pci, devices::missing_gpus),
    need(essential(RdmaDevice, SetUp, &[Platform], devices::has_nic), devices::unread_nics, devices::missing_nics),
    need(essential(DeviceNodes, Hardware, &[Platform, Gpu], devices::has_nodes), nothing, devices::missing_nodes),
    need(essential(LivePort, Hardware, DEVICES, ports::has_live_port), nothing, ports::no_live_port),
    need(essential(Path, Hardware, DEVICES, pcie::has_path), nothing, pcie::obstacles),
    need(essential(Software, SetUp, &[Platform, RdmaDevice], software::conditions), software::unread, software::check),
    need(Kind::DesirableOfPorts, nothing, software::unused_nics),
    need(Kind::DesirableOfPorts, ports::unread, ports::check),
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

pub fn routes(topology: &Topology<'_>) -> Routes {
    let status = |route| {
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
    };
    Routes {
        peer_memory: status(Route::PeerMemory),
        dma_buf: status(Route::DmaBuf),
    }
}

#[derive(Default)]
pub struct Findings {
    /// Why a route that is wanted does not work, the root cause first.
    pub causes: Vec<Finding>,
    pub others: Vec<Finding>,
}

pub fn findings(context: &Context<'_>) -> Findings {
    let (mut findings, mut unmet) = (Findings::default(), Vec::new());
    let has_lacking_route = context.routes.first_lacking(context.required).is_some();
    for need in NEEDS {
        let follows = |after: &[Name]| !after.iter().any(|name| unmet.contains(name));
        let (is_reached, is_cause) = match need.kind {
            Kind::Essential {
                name,
                conditions,
                after,
                ..
            } => {
                let state = |route: &Route| verdict(&conditions(context.topology, *route)).0;
                let is_lacking = |route: &Route| state(route) != State::Works;
                let is_cause = match context.required {
                    [] => Route::OF_GPU.iter().all(is_lacking),
                    required => required.iter().any(is_lacking),
                };
                let is_reached = follows(after);
                if Route::OF_GPU
                    .iter()
                    .all(|route| state(route) == State::Unavailable)
                {
                    unmet.push(name);
                }
                (is_reached, is_cause && has_lacking_route)
            }
            Kind::Desirable => (context.routes.working().next().is_some(), false),
            Kind::DesirableOfPorts => (follows(PORTS), false),
        };
        let list = if is_cause {
            &mut findings.causes
        } else {
            &mut findings.others
        };
        if is_reached {
            list.extend((need.findings)(context));
        }
    }
    findings
}

pub fn not_checked(topology: &Topology<'_>) -> Vec<&'static str> {
    let all = NEEDS.iter().flat_map(|need| (need.unread)(topology));
    all.filter_map(|(is_unread, what)| is_unread.then_some(what))
        .collect()
}
