// SPDX-License-Identifier: GPL-2.0 OR MIT

//! NVIDIA's GPU Operator and Network Operator, which run the two drivers in containers.

use crate::Host;
use std::time::SystemTime;

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Gpu,
    Network,
}

impl Operator {
    /// Where the driver's container shows its root. The Network Operator's shows only `/usr/src`.
    pub const fn root(self) -> &'static str {
        match self {
            Self::Gpu => "/run/nvidia/driver",
            Self::Network => "/run/mellanox/drivers",
        }
    }

    /// The file that exists while the driver is loaded, and its container does not mean to unload
    /// it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Gpu => "/run/nvidia/validations/.driver-ctr-ready",
            Self::Network => "/run/mellanox/drivers/.driver-ready",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "the GPU Operator",
            Self::Network => "the Network Operator",
        }
    }

    /// When the flag was set. `None` while it is absent.
    pub fn ready_since(self, host: &Host) -> Option<SystemTime> {
        host.metadata(self.flag()).ok()?.modified().ok()
    }

    /// Whether it runs a driver on this host, ready or not.
    pub fn is_present(self, host: &Host) -> bool {
        let has = |dir| host.is_dir(format!("{}/{dir}", self.root()));
        self.ready_since(host).is_some() || has("usr/src") || has("lib/modules")
    }

    /// Whether a loaded module would stop this Operator from unloading its driver. Both unload a
    /// fixed list of names, which has `nvidia_peermem` and not `rs_peermem`.
    pub fn is_blocked_by(self, name_in_kernel: &str, uses_peer_core: bool) -> bool {
        name_in_kernel != "nvidia_peermem" && (self == Self::Gpu || uses_peer_core)
    }
}
