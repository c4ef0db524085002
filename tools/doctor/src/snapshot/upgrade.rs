// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Converts what an earlier release recorded. A fact that it did not record stays `None`.

use rs_peermem_host::facts::{Facts, PciDevice, Port};
use rs_peermem_host::modules::is_peer_client;
use std::collections::HashMap;

/// The PCI ids of the virtual functions of ConnectX-3 to -5, and of every later ConnectX.
const MELLANOX_VIRTUAL_FUNCTIONS: [u32; 6] = [0x1004, 0x1014, 0x1016, 0x1018, 0x101a, 0x101e];

pub fn to_current(mut facts: Facts) -> Facts {
    if facts.recorded_by.is_none() {
        from_0_1(&mut facts);
    }
    facts
}

fn from_0_1(facts: &mut Facts) {
    facts.recorded_by = Some("0.1.0".into());
    // It took efa_nv_peermem for a client.
    facts.clients.retain(|client| is_peer_client(&client.name));
    // It recorded the limit of the listening sshd, which logins need not have.
    if let Some(limits) = &mut facts.system.memlock {
        limits.remove("sshd");
    }
    // It recorded only whether the whole NIC was down.
    for nic in facts.rdma.iter_mut().flatten() {
        let state = if nic.is_down { "DOWN" } else { "ACTIVE" };
        nic.ports = vec![Port {
            number: 1,
            state: Some(state.into()),
            ..Port::default()
        }];
    }
    link_virtual_functions(facts.pci.as_deref_mut().unwrap_or_default());
}

/// A virtual function is under the same bridge as its physical function.
fn link_virtual_functions(devices: &mut [PciDevice]) {
    let bridge = |device: &PciDevice| device.above.get(1..)?.last().cloned();
    let nics = devices.iter_mut().filter(|device| device.is_nic);
    let (virtuals, physicals): (Vec<_>, Vec<_>) =
        nics.partition(|nic| MELLANOX_VIRTUAL_FUNCTIONS.contains(&nic.id));
    let by_bridge: HashMap<_, _> = physicals
        .iter()
        .filter_map(|nic| Some((bridge(nic)?, &nic.address)))
        .collect();
    for function in virtuals {
        function.physical_function =
            bridge(function).and_then(|bridge| by_bridge.get(&bridge).copied().cloned());
    }
}
