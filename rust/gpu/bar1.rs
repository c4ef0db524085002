// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The window through which other devices reach a PCIe GPU's memory.

use super::nv_p2p::page_size;
use crate::bindings::rs_pci_bar;
use crate::runtime::{dma, peer_route, PciDevice, Segment};
use crate::stats::Cause;

pub(super) struct Bar1 {
    pub(super) gpu: PciDevice,
    bar: rs_pci_bar,
}

impl Bar1 {
    /// `None` for the memory of a coherent GPU, which is in no BAR1. nv-p2p names a pin's GPU only
    /// by its UUID, so this asks every device.
    ///
    /// NVIDIA's BAR1 is the second memory BAR, whatever its index. In a guest, a coherent GPU's
    /// memory poses as a later BAR, and is RAM all the same.
    pub(super) fn containing(physical: u64) -> Option<Self> {
        let contains = |bar: &rs_pci_bar| physical.wrapping_sub(bar.start) < bar.len;
        let (gpu, bar) = PciDevice::find(|device| device.memory_bar(1).filter(contains))?;
        Some(Self { gpu, bar })
    }

    /// The address by which PCIe switches know `physical`.
    pub(super) fn bus_address(&self, physical: u64) -> u64 {
        let offset = physical.wrapping_sub(self.bar.start);
        self.bar.bus_address.wrapping_add(offset)
    }

    /// Whether an IOMMU would translate `device`'s accesses to the GPU's page at `physical`. If so,
    /// a bus address would not reach the GPU.
    pub(super) fn traffic_reaches_iommu(
        &self,
        device: &PciDevice,
        physical: u64,
    ) -> Result<bool, Cause> {
        let page = Segment {
            address: physical,
            // CAST: A page is far smaller than 4 GiB.
            len: page_size() as u32,
        };
        let is_translated = dma::is_translated(device, page);
        if is_translated == Some(false) || peer_route::switch_carries_traffic(device, &self.gpu) {
            return Ok(false);
        }
        is_translated.ok_or(Cause::DmaMapFailed)
    }
}
