// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An RDMA port's LID, GIDs and P_Keys. They identify a host, so no snapshot holds them.

use crate::sysfs::{exists, hex, value};
use crate::Host;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

const DEFAULT_PKEY: u16 = 0xffff;

pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub is_roce_v2: bool,
    /// The network interface that it belongs to, on RoCE.
    pub interface: Option<String>,
}

impl Gid {
    /// From best to worst. A link-local address crosses no router, and neither does RoCE v1.
    fn rank(&self) -> [bool; 3] {
        [
            self.address.is_unicast_link_local(),
            !self.is_roce_v2,
            self.address.to_ipv4_mapped().is_none(),
        ]
    }
}

pub struct Tables<'a> {
    host: &'a Host,
    /// The port's directory in sysfs.
    port: Host,
}

impl<'a> Tables<'a> {
    pub fn of(host: &'a Host, nic: &str, port: u32) -> Option<Self> {
        let dir = format!("/sys/class/infiniband/{nic}/ports/{port}");
        let port = host.below(dir.as_ref()).ok()?;
        Some(Self { host, port })
    }

    /// `None` until a subnet manager has given the port one.
    pub fn lid(&self) -> Option<u16> {
        hex(&self.port, "lid").filter(|lid| (1..0xc000).contains(lid))
    }

    /// A port with no table, as on iWARP, is in the default partition.
    pub fn pkeys(&self) -> Vec<u16> {
        let table = (0..=u8::MAX).map_while(|index| hex(&self.port, format!("pkeys/{index}")));
        let table: Vec<u16> = table.collect();
        if table.is_empty() {
            vec![DEFAULT_PKEY]
        } else {
            table
        }
    }

    pub fn has_gid_table(&self) -> bool {
        self.slot(0).is_some()
    }

    fn slot(&self, index: u8) -> Option<Ipv6Addr> {
        value(&self.port, format!("gids/{index}"))?.parse().ok()
    }

    /// `None` for an empty slot, which some drivers show with the link-local prefix.
    pub fn gid(&self, index: u8) -> Option<Gid> {
        let is_empty =
            |address: &Ipv6Addr| matches!(address.segments(), [0 | 0xfe80, 0, 0, 0, 0, 0, 0, 0]);
        let attribute = |name: &str| value(&self.port, format!("gid_attrs/{name}/{index}"));
        Some(Gid {
            index,
            address: self.slot(index).filter(|address| !is_empty(address))?,
            is_roce_v2: attribute("types").is_some_and(|kind| kind.contains("v2")),
            interface: attribute("ndevs"),
        })
    }

    /// The GID that a RoCE connection should use, of those whose interfaces are in this network
    /// namespace.
    pub fn best_gid(&self) -> Option<Gid> {
        let is_foreign = |name: &String| exists(self.host, interface_dir(name)) == Some(false);
        let is_usable = |gid: &Gid| !gid.interface.as_ref().is_some_and(is_foreign);
        let indices = (0..=u8::MAX).take_while(|index| self.port.is_file(format!("gids/{index}")));
        let mut gids = Vec::new();
        for gid in indices
            .filter_map(|index| self.gid(index))
            .filter(is_usable)
        {
            // The table has 255 slots, and the rest can hold nothing better.
            if gid.rank() == [false; 3] {
                return Some(gid);
            }
            gids.push(gid);
        }
        gids.into_iter().min_by_key(Gid::rank)
    }
}

pub(crate) fn interface_dir(name: &str) -> PathBuf {
    Path::new("/sys/class/net").join(name)
}
