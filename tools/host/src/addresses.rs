// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An RDMA port's LID, GIDs and P_Keys. They identify a host, so no snapshot holds them.

use crate::sysfs::value;
use crate::Host;
use std::net::Ipv6Addr;

const DEFAULT_PKEY: u16 = 0xffff;

pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub is_roce_v2: bool,
}

/// A port's directory in sysfs.
pub struct Tables(Host);

impl Tables {
    pub fn of(host: &Host, nic: &str, port: u32) -> Option<Self> {
        let dir = format!("/sys/class/infiniband/{nic}/ports/{port}");
        host.below(dir.as_ref()).ok().map(Self)
    }

    fn hex(&self, file: &str) -> Option<u16> {
        u16::from_str_radix(value(&self.0, file)?.trim_start_matches("0x"), 16).ok()
    }

    /// `None` until a subnet manager has given the port one.
    pub fn lid(&self) -> Option<u16> {
        self.hex("lid").filter(|lid| (1..0xc000).contains(lid))
    }

    /// A port with no table, as on iWARP, is in the default partition.
    pub fn pkeys(&self) -> Vec<u16> {
        let table = (0..=u8::MAX).map_while(|index| self.hex(&format!("pkeys/{index}")));
        let table: Vec<u16> = table.collect();
        if table.is_empty() {
            vec![DEFAULT_PKEY]
        } else {
            table
        }
    }

    /// `None` for an empty slot.
    pub fn gid(&self, index: u8) -> Option<Gid> {
        let address: Ipv6Addr = value(&self.0, format!("gids/{index}"))?.parse().ok()?;
        let kind = || value(&self.0, format!("gid_attrs/types/{index}"));
        (!address.is_unspecified()).then(|| Gid {
            index,
            address,
            is_roce_v2: kind().is_some_and(|kind| kind.contains("v2")),
        })
    }

    /// The GID that a RoCE connection should use.
    pub fn best_gid(&self) -> Option<Gid> {
        let gids = (0..=u8::MAX).filter_map(|index| self.gid(index));
        gids.min_by_key(|gid| (!gid.is_roce_v2, gid.address.to_ipv4_mapped().is_none()))
    }
}
