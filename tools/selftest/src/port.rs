// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA ports, with their addresses and their partitions.

use rs_peermem_host::addresses::{Gid, Tables};
use rs_peermem_host::facts::{self, RdmaDevice};
use rs_peermem_host::Host;

/// The bit of a P_Key that makes a full member. Two limited members cannot talk to each other.
const FULL_MEMBER: u16 = 0x8000;

#[derive(Debug, Default, PartialEq)]
pub struct Address {
    /// `None` on RoCE.
    pub lid: Option<u16>,
    /// With its index in the port's table.
    pub gid: Option<(u8, [u8; 16])>,
}

pub struct Port {
    pub nic: String,
    pub number: u8,
    pub link_layer: String,
    /// The error is why the port cannot be tested.
    pub address: Result<Address, String>,
    /// The P_Key table.
    pub pkeys: Vec<u16>,
}

/// The index in `own` of the partition that it shares with `peer`. Both sides choose the same one.
pub fn shared_partition(own: &[u16], peer: &[u16]) -> Option<u16> {
    let partition = |pkey: u16| pkey & !FULL_MEMBER;
    let admits = |mine: u16, theirs: u16| {
        partition(mine) != 0
            && partition(mine) == partition(theirs)
            && (mine | theirs) & FULL_MEMBER != 0
    };
    let usable = (0..)
        .zip(own)
        .filter(|(_, mine)| peer.iter().any(|theirs| admits(**mine, *theirs)));
    // The default partition has the highest number, and comes first.
    let best = usable.max_by_key(|(_, pkey)| (partition(**pkey), **pkey));
    best.map(|(index, _)| index)
}

impl Port {
    pub fn all(host: &Host, gid_index: Option<u8>) -> Vec<Self> {
        let mut ports = Vec::new();
        for nic in RdmaDevice::all(host).unwrap_or_default() {
            for port in &nic.ports {
                let (Ok(number), Some(tables)) = (
                    port.number.try_into(),
                    Tables::of(host, &nic.name, port.number),
                ) else {
                    continue;
                };
                ports.push(Self {
                    nic: nic.name.clone(),
                    number,
                    link_layer: port.link_layer.clone().unwrap_or_default(),
                    address: address(port, &tables, gid_index),
                    pkeys: tables.pkeys(),
                });
            }
        }
        ports
    }
}

fn address(port: &facts::Port, tables: &Tables<'_>, given: Option<u8>) -> Result<Address, String> {
    if port.is_down() {
        let state = port.state.as_deref().unwrap_or_default();
        return Err(format!("the port is not active ({state})"));
    }
    let as_bytes = |gid: Gid| (gid.index, gid.address.octets());
    if port.is_infiniband() {
        return Ok(Address {
            lid: Some(
                tables
                    .lid()
                    .ok_or("the port has no LID; start a subnet manager")?,
            ),
            gid: tables.gid(0).map(as_bytes),
        });
    }
    let gid = given.map_or_else(|| tables.best_gid(), |index| tables.gid(index));
    let gid = gid.ok_or("the port has no such GID; give its interface an address")?;
    Ok(Address {
        lid: None,
        gid: Some(as_bytes(gid)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_port_is_addressed_by_its_lid_or_by_its_best_gid() {
        let root = tempfile::tempdir().unwrap();
        let (link_local, ipv4) = (
            "fe80:0000:0000:0000:0000:0000:0000:0001",
            "0000:0000:0000:0000:0000:ffff:0a00:0001",
        );
        for (port, files) in [
            (
                "a/ports/1",
                &[("link_layer", "InfiniBand"), ("lid", "0x1f")][..],
            ),
            (
                "a/ports/2",
                &[("link_layer", "InfiniBand"), ("lid", "0xffff")],
            ),
            (
                "b/ports/1",
                &[
                    ("gids/0", "::"),
                    ("gids/1", link_local),
                    ("gids/2", ipv4),
                    ("gids/3", ipv4),
                    ("gid_attrs/types/1", "RoCE v2"),
                    ("gid_attrs/types/2", "IB/RoCE v1"),
                    ("gid_attrs/types/3", "RoCE v2"),
                ],
            ),
            ("c/ports/1", &[("state", "1: DOWN")]),
        ] {
            for (file, text) in [("state", "4: ACTIVE")].iter().chain(files) {
                let path = root
                    .path()
                    .join(format!("sys/class/infiniband/{port}/{file}"));
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, format!("{text}\n")).unwrap();
            }
        }
        let addresses = |given| {
            Port::all(&Host::new(root.path()), given)
                .into_iter()
                .map(|port| port.address)
                .collect::<Vec<_>>()
        };
        let found = addresses(None);
        assert_eq!(found[0].as_ref().unwrap().lid, Some(31));
        assert!(found[1].as_ref().unwrap_err().contains("subnet manager"));
        assert!(matches!(
            found[2].as_ref().unwrap().gid,
            Some((3, [.., 10, 0, 0, 1]))
        ));
        assert!(found[3].as_ref().unwrap_err().contains("DOWN"));
        assert!(matches!(
            addresses(Some(1))[2].as_ref().unwrap().gid,
            Some((1, _))
        ));
    }

    #[test]
    fn two_ports_agree_on_a_partition_in_which_one_is_a_full_member() {
        for (own, peer, indices) in [
            (&[0xffff][..], &[0xffff][..], Some((0, 0))),
            (&[0x7fff, 0x8005], &[0x7fff, 0x8005], Some((1, 1))),
            (
                &[0x7fff, 0x8003, 0x8005],
                &[0x0005, 0x8003, 0x7fff],
                Some((2, 0)),
            ),
            (&[0x7fff, 0x8000], &[0x7fff, 0x8000], None),
            (&[0x8001], &[0x8002], None),
        ] {
            assert_eq!(
                shared_partition(own, peer).zip(shared_partition(peer, own)),
                indices
            );
        }
    }
}
