// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a RoCE port has of its network interface. No address or interface name is kept.

use crate::addresses::{interface_dir, Gid, Tables};
use crate::sysfs::{number, value};
use crate::{file_name, Host};
use serde::{Deserialize, Serialize};
use std::iter;
use std::path::PathBuf;

/// The largest headers that a RoCE packet may have inside an Ethernet frame.
const HEADER_BYTES: u32 = 96;
/// Of interfaces on top of each other, such as a macvlan on a VLAN on a bond.
const MAX_LAYERS: usize = 4;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Roce {
    /// The best that a program here can use. `None` if it has none.
    pub gid: Option<UsableGid>,
    /// Of that GID's interface.
    pub mtu: Option<u32>,
    /// `None` unless the interface is a bond, or is on top of one.
    pub bond: Option<Bond>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct UsableGid {
    pub index: u8,
    pub kind: GidKind,
    pub is_roce_v2: bool,
}

#[derive(Clone, Copy, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum GidKind {
    LinkLocal,
    Ipv4,
    #[serde(other)]
    Ipv6,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Bond {
    pub members: usize,
    pub active_members: usize,
}

impl Roce {
    /// `None` if the GID table cannot be read.
    pub(super) fn read(host: &Host, nic: &str, port: u32) -> Option<Self> {
        let tables = Tables::of(host, nic, port).filter(Tables::has_gid_table)?;
        let gid = tables.best_gid();
        let interface = gid.as_ref().and_then(|gid| gid.interface.as_deref());
        let interface = interface.map(interface_dir);
        Some(Self {
            gid: gid.as_ref().map(UsableGid::of),
            mtu: interface
                .as_ref()
                .and_then(|dir| number(host, dir.join("mtu"))),
            bond: interface.and_then(|dir| Bond::at_or_below(host, dir)),
        })
    }

    /// The largest of InfiniBand's five MTUs that fits the interface's.
    pub fn rdma_mtu(&self) -> Option<u32> {
        let payload = self.mtu?.saturating_sub(HEADER_BYTES);
        Some(1 << payload.clamp(256, 4096).ilog2())
    }

    pub fn describe_mtu(&self) -> Option<String> {
        Some(format!("{} ({} for RDMA)", self.mtu?, self.rdma_mtu()?))
    }
}

impl UsableGid {
    fn of(gid: &Gid) -> Self {
        let kind = match gid.address.to_ipv4_mapped() {
            Some(_) => GidKind::Ipv4,
            None if gid.address.is_unicast_link_local() => GidKind::LinkLocal,
            None => GidKind::Ipv6,
        };
        Self {
            index: gid.index,
            kind,
            is_roce_v2: gid.is_roce_v2,
        }
    }
}

impl GidKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::LinkLocal => "link-local",
            Self::Ipv4 => "IPv4",
            Self::Ipv6 => "IPv6",
        }
    }
}

impl Bond {
    fn at_or_below(host: &Host, interface: PathBuf) -> Option<Self> {
        let is_lower = |entry: &PathBuf| file_name(entry).starts_with("lower_");
        let lower = |dir: &PathBuf| host.entries(dir).into_iter().find(is_lower);
        let mut layers = iter::successors(Some(interface), lower).take(MAX_LAYERS);
        let (members, dir) =
            layers.find_map(|dir| Some((value(host, dir.join("bonding/slaves"))?, dir)))?;
        let members = members.split_whitespace();
        let is_up = |member: &&str| {
            value(host, interface_dir(member).join("bonding_slave/mii_status"))
                .is_none_or(|status| status == "up")
        };
        // Under LACP a member may have a link and still carry nothing. In other modes this file is
        // empty.
        let aggregated = number(host, dir.join("bonding/ad_num_ports")).unwrap_or(usize::MAX);
        Some(Self {
            members: members.clone().count(),
            active_members: members.filter(is_up).count().min(aggregated),
        })
    }
}
