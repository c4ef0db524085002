// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether each route works on a host.

pub use rs_peermem_host::route::Route;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Works,
    #[serde(rename = "shut")]
    Unavailable,
    Unknown,
}

#[derive(Serialize)]
pub struct RouteStatus {
    #[serde(skip)]
    pub route: Route,
    pub state: State,
    pub reason: String,
    /// What the state would be if every port were up, and every path clear.
    #[serde(skip)]
    pub software: State,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Routes {
    pub peer_memory: RouteStatus,
    pub dma_buf: RouteStatus,
    /// `None` unless it is required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_memory: Option<RouteStatus>,
}

impl Routes {
    pub fn all(&self) -> impl Iterator<Item = &RouteStatus> {
        [&self.peer_memory, &self.dma_buf]
            .into_iter()
            .chain(&self.host_memory)
    }

    pub fn working(&self) -> impl Iterator<Item = Route> + '_ {
        self.all()
            .filter(|status| status.state == State::Works)
            .map(|status| status.route)
    }

    /// The first of `required` that does not work. If none is required, any one will do.
    pub fn first_lacking(&self, required: &[Route]) -> Option<&RouteStatus> {
        let is_wanted = |route| {
            required.contains(&route) || required.is_empty() && self.working().next().is_none()
        };
        self.all()
            .find(|status| status.state != State::Works && is_wanted(status.route))
    }
}
