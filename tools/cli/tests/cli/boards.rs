// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hosts with several GPUs and NICs.

use crate::tree::{Tree, GPU, NIC};

pub const LINK_LOCAL: &str = "fe80:0000:0000:0000:0ac0:ebff:fe5e:c7e7";
pub const IPV4: &str = "0000:0000:0000:0000:0000:ffff:c633:6407";
pub const IPV6: &str = "2001:0db8:5ec7:0000:0000:0000:0000:0007";

/// Of the device behind `port` of the switch `switch`, from the root complex down.
pub fn behind_switch(switch: u32, port: u32) -> Vec<String> {
    let at = |bus: u32, slot: u32| format!("0000:{:02x}:{slot:02x}.0", switch * 16 + bus);
    let root = format!("pci0000:{:02x}", switch * 16);
    vec![root, at(0, 1), at(1, 0), at(2, port), at(3 + port, 0)]
}

/// Of the only device below the root port of PCI domain `domain`.
pub fn in_domain(domain: u32) -> Vec<String> {
    let at = |bus: u32| format!("{domain:04x}:{bus:02x}:00.0");
    vec![format!("pci{domain:04x}:00"), at(0), at(1)]
}

/// The address of the GPU of `switch`, in [`Tree::with_pairs`].
pub fn gpu_of(switch: u32) -> String {
    behind_switch(switch, 0).pop().unwrap()
}

pub fn nic_of(switch: u32) -> String {
    behind_switch(switch, 1).pop().unwrap()
}

fn words(chain: &[String]) -> Vec<&str> {
    chain.iter().map(String::as_str).collect()
}

impl Tree {
    /// Adds switches until there are `count`, each with a GPU and an `mlx5_N`.
    pub fn with_pairs(self, count: u32) -> Self {
        for switch in 1..count {
            self.gpu_at(&behind_switch(switch, 0), 0x2330, "NVIDIA H100");
            self.nic_under(switch, 1, &format!("mlx5_{switch}"));
        }
        self
    }

    /// Takes away the GPU and the NIC that every stock host starts with.
    pub fn emptied(self) -> Self {
        self.remove(&format!("sys/bus/pci/devices/{GPU}"));
        self.remove(&format!("sys/bus/pci/devices/{NIC}"));
        self.remove("sys/class/infiniband/mlx5_0");
        self
    }

    /// These three return the device's address.
    pub fn gpu_at(&self, chain: &[String], id: u32, model: &str) -> String {
        self.add_gpu(&words(chain), id, model);
        chain.last().unwrap().clone()
    }

    pub fn nic_at(&self, chain: &[String], name: &str) -> String {
        self.add_nic(&words(chain), name, "mlx5_core");
        chain.last().unwrap().clone()
    }

    pub fn nic_under(&self, switch: u32, port: u32, name: &str) -> String {
        self.nic_at(&behind_switch(switch, port), name)
    }

    /// A 25 Gb/s Ethernet card of an older model.
    pub fn add_management_nic(&self, chain: &[String], name: &str) -> String {
        let address = self.nic_at(chain, name);
        self.set(&address, "device", "0x1015");
        self.set(&address, "class", "0x020000");
        self.set_port(name, "rate", "25 Gb/sec (1X EDR)");
        address
    }

    pub fn set_driver(&self, address: &str, driver: &str) {
        self.link(
            &format!("sys/bus/pci/devices/{address}/driver"),
            &format!("../{driver}"),
        );
    }

    pub fn unbind(&self, address: &str) {
        self.write("sys/bus/pci/drivers/nvidia/bind", "");
        self.remove(&format!("sys/bus/pci/devices/{address}/driver"));
    }

    pub fn take_down(&self, nic: &str) {
        self.set_port(nic, "state", "1: DOWN");
        self.set_port(nic, "rate", "10 Gb/sec (4X SDR)");
    }

    /// Makes the NIC a RoCE one, whose interface is `eth_NIC`. Each of `gids` has a slot for each
    /// version of RoCE, after `first` empty slots.
    pub fn set_roce(&self, nic: &str, first: usize, gids: &[&str], mtu: u32) {
        self.set_port(nic, "link_layer", "Ethernet");
        self.write(&format!("sys/class/net/eth_{nic}/mtu"), &format!("{mtu}\n"));
        for slot in 0..16 {
            self.set_port(
                nic,
                &format!("gids/{slot}"),
                "0000:0000:0000:0000:0000:0000:0000:0000",
            );
        }
        let slots = gids
            .iter()
            .flat_map(|gid| [(gid, "IB/RoCE v1"), (gid, "RoCE v2")]);
        for (slot, (gid, version)) in (first..).zip(slots) {
            self.set_port(nic, &format!("gids/{slot}"), gid);
            self.set_port(nic, &format!("gid_attrs/types/{slot}"), version);
            self.set_port(
                nic,
                &format!("gid_attrs/ndevs/{slot}"),
                &format!("eth_{nic}"),
            );
        }
    }

    /// Sets every `mlx5_N` below `count` to RoCE, with an IPv4 address.
    pub fn with_roce(self, count: u32, mtu: u32) -> Self {
        (0..count)
            .for_each(|index| self.set_roce(&format!("mlx5_{index}"), 0, &[LINK_LOCAL, IPV4], mtu));
        self
    }

    /// Makes the device's configuration space read as all ones.
    pub fn drop_off_the_bus(&self, address: &str) {
        std::fs::write(
            self.path(&format!("sys/bus/pci/devices/{address}/config")),
            [0xff; 4096],
        )
        .unwrap();
    }

    /// Gives the function VPD with one read-only field.
    pub fn set_vpd(&self, address: &str, keyword: &str, value: &str) {
        let field = [keyword.as_bytes(), &[value.len() as u8], value.as_bytes()].concat();
        let bytes = [
            b"\x82\x03\x00NIC\x90",
            &[field.len() as u8, 0][..],
            &field,
            b"\x78",
        ]
        .concat();
        std::fs::write(
            self.path(&format!("sys/bus/pci/devices/{address}/vpd")),
            bytes,
        )
        .unwrap();
    }

    /// Adds `count` virtual functions to the NIC of `switch`.
    pub fn add_virtual_functions(&self, switch: u32, count: u32) {
        for index in 0..count {
            let mut chain = behind_switch(switch, 1);
            chain[4] = format!(
                "{}:{:02x}.{}",
                &chain[4][..7],
                (index + 1) / 8,
                (index + 1) % 8
            );
            let address = self.nic_at(&chain, &format!("mlx5_{}", 100 + switch * count + index));
            self.set(&address, "device", "0x101e");
            self.link(
                &format!("sys/bus/pci/devices/{address}/physfn"),
                &format!("../{}", nic_of(switch)),
            );
        }
    }
}
