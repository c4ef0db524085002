// SPDX-License-Identifier: GPL-2.0 OR MIT

//! PCI devices.

use super::Name;
use crate::bindings;
use core::ptr::NonNull;

/// # Invariants
///
/// Each value owns one reference to its device.
pub(crate) struct PciDevice(NonNull<bindings::pci_dev>);

// SAFETY: Any task may drop a reference to a device.
unsafe impl Send for PciDevice {}

impl PciDevice {
    /// Returns `None` unless `device` is a PCI device.
    ///
    /// # Safety
    ///
    /// `device` must be null or live.
    pub(crate) unsafe fn from_device(device: *mut bindings::device) -> Option<Self> {
        // SAFETY: The device is live, as it is not null.
        if device.is_null() || !unsafe { bindings::rs_dev_is_pci(device) } {
            return None;
        }
        // SAFETY: The device is live, and part of a `pci_dev`.
        NonNull::new(unsafe { bindings::pci_dev_get(bindings::rs_to_pci_dev(device)) }).map(Self)
    }

    /// Its address, such as `0000:3b:00.0`.
    pub(crate) fn name(&self) -> Name {
        let mut name = [0u8; 16];
        // SAFETY: The device is live, and `name` has room for the length given.
        unsafe { bindings::rs_pci_name(self.as_raw(), name.as_mut_ptr().cast(), name.len()) };
        Name::new(&name)
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::pci_dev {
        self.0.as_ptr()
    }
}

impl Drop for PciDevice {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, there is a reference to give back.
        unsafe { bindings::pci_dev_put(self.as_raw()) };
    }
}
