// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether traffic between two PCI devices stays in a switch, where no IOMMU sees it.

use super::pci::PciDevice;
use crate::bindings;

const FIRST_EXTENDED_CAPABILITY: u16 = 0x100;
/// Each has at least 8 bytes. A list that is any longer has a loop.
const MAX_EXTENDED_CAPABILITIES: usize = (0x1000 - 0x100) / 8;
const ACS_ID: u16 = 0xd;
/// In the ACS control register: P2P request redirect, P2P completion redirect and egress control.
const ACS_REDIRECTS: u32 = 0x2c;

/// True if the devices have a bridge in common, and no port below that bridge sends their traffic
/// up to the root complex.
///
/// A guest's bridges are emulated, and say nothing of the real path. With ATS, the `initiator` may
/// ask the IOMMU about an address wherever the data then goes.
pub(crate) fn switch_carries_traffic(initiator: &PciDevice, target: &PciDevice) -> bool {
    // SAFETY: The function only reads the CPU's state.
    if unsafe { bindings::rs_may_be_guest() } || initiator.has_ats_enabled() {
        return false;
    }
    let Some(common) = common_bridge(initiator, target) else {
        return false;
    };
    let is_clear = |device: &PciDevice| {
        let mut ports = device.bridges().take_while(|bridge| *bridge != common);
        ports.all(|port| redirects(&port) == Some(false))
    };
    is_clear(initiator) && is_clear(target)
}

pub(crate) fn common_bridge(one: &PciDevice, other: &PciDevice) -> Option<PciDevice> {
    one.bridges()
        .find(|bridge| other.bridges().any(|others| others == *bridge))
}

/// `None` if the port's ACS settings cannot be read.
fn redirects(port: &PciDevice) -> Option<bool> {
    let mut offset = FIRST_EXTENDED_CAPABILITY;
    for _ in 0..MAX_EXTENDED_CAPABILITIES {
        let header = port.read_config(offset)?;
        // CAST: The id is the header's low half.
        if header as u16 == ACS_ID {
            let control = port.read_config(offset.checked_add(4)?)? >> 16;
            return Some(control & ACS_REDIRECTS != 0);
        }
        // CAST: The next offset is the header's top 12 bits.
        offset = (header >> 20) as u16 & !3;
        if offset < FIRST_EXTENDED_CAPABILITY {
            return Some(false);
        }
    }
    None
}
