// SPDX-License-Identifier: GPL-2.0 OR MIT

//! PCI devices.

use crate::bindings;
use core::fmt;
use core::ptr::NonNull;

/// # Invariants
///
/// Each value owns one reference to the `pci_dev`.
pub(crate) struct PciDevice {
    raw: NonNull<bindings::pci_dev>,
    address: PciAddress,
}

// SAFETY: Any task may drop a reference to a device.
unsafe impl Send for PciDevice {}

impl PciDevice {
    /// Returns `None` unless `device` is a PCI device.
    ///
    /// # Safety
    ///
    /// `device` must be null, or stay on its bus during the call.
    pub(crate) unsafe fn from_device(device: *mut bindings::device) -> Option<Self> {
        // SAFETY: By the precondition, the device and its bus are live.
        unsafe {
            // INVARIANT: `rs_pci_get` takes a reference.
            let raw = NonNull::new(bindings::rs_pci_get(device))?;
            let address = PciAddress(bindings::rs_pci_address(raw.as_ptr()));
            Some(Self { raw, address })
        }
    }

    pub(crate) fn address(&self) -> PciAddress {
        self.address
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::pci_dev {
        self.raw.as_ptr()
    }
}

impl Clone for PciDevice {
    fn clone(&self) -> Self {
        // SAFETY: By the type invariant, the device is live.
        unsafe { bindings::rs_pci_hold(self.as_raw()) };
        // INVARIANT: The reference just taken is the new value's.
        Self { ..*self }
    }
}

impl Drop for PciDevice {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, there is a reference to give back.
        unsafe { bindings::rs_pci_put(self.as_raw()) };
    }
}

/// The domain, and below it a byte for the bus and one for the device and function.
#[derive(Clone, Copy)]
pub(crate) struct PciAddress(u64);

/// As in sysfs: `0000:3b:00.0`.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (domain, [devfn, bus, ..]) = (self.0 >> 16, self.0.to_le_bytes());
        write!(f, "{domain:04x}:{bus:02x}:{:02x}.{}", devfn >> 3, devfn & 7)
    }
}
