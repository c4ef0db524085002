// SPDX-License-Identifier: GPL-2.0 OR MIT

//! PCI devices.

use super::PciAddress;
use crate::bindings;
use core::ptr::NonNull;

/// A device for which memory is mapped. Whoever asked for that keeps it, so this has no reference.
///
/// # Invariants
///
/// The device is live whenever this is used.
pub(crate) struct PciDevice(NonNull<bindings::pci_dev>);

// SAFETY: A device is tied to no task.
unsafe impl Send for PciDevice {}

impl PciDevice {
    /// Returns `None` unless `device` is a PCI device.
    ///
    /// # Safety
    ///
    /// `device` must be null, or live until the result, and any mapping that holds it, is dropped.
    pub(crate) unsafe fn from_device(device: *mut bindings::device) -> Option<Self> {
        // SAFETY: The device is null or live.
        NonNull::new(unsafe { bindings::rs_to_pci_dev(device) }).map(Self)
    }

    pub(crate) fn address(&self) -> PciAddress {
        // SAFETY: The device is live, and holds its bus.
        PciAddress(unsafe { bindings::rs_pci_address(self.as_raw()) })
    }

    /// The longest DMA segment that the device's driver takes.
    #[cfg(rs_backend = "dma_buf")]
    pub(crate) fn max_segment_bytes(&self) -> u32 {
        // SAFETY: The device is live.
        unsafe { bindings::rs_max_segment_size(self.as_raw()) }
    }

    #[cfg(rs_tegra)]
    pub(crate) fn as_device(&self) -> *mut bindings::device {
        // SAFETY: The device is live.
        unsafe { bindings::rs_pci_device(self.as_raw()) }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::pci_dev {
        self.0.as_ptr()
    }
}
