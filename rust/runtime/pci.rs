// SPDX-License-Identifier: GPL-2.0 OR MIT

//! PCI devices.

use crate::bindings::{self, pci_dev, rs_pci_bar};
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::{fmt, iter};

/// # Invariants
///
/// Each value owns one reference to the `pci_dev`, which in turn holds its bus and that bus's
/// bridge.
#[derive(PartialEq)]
pub(crate) struct PciDevice(NonNull<pci_dev>);

// SAFETY: Any task may drop a reference to a device.
unsafe impl Send for PciDevice {}
// SAFETY: The PCI core has its own locks for all that a shared reference can do.
unsafe impl Sync for PciDevice {}

impl PciDevice {
    /// Returns `None` unless `device` is a PCI device.
    ///
    /// # Safety
    ///
    /// `device` must be null, or stay on its bus until the result's last use other than its drop.
    /// A virtual function's bridges are found through its physical function, which it holds only so
    /// long.
    pub(crate) unsafe fn from_device(device: *mut bindings::device) -> Option<Self> {
        // SAFETY: By the precondition, the device is null or live. The function takes a reference.
        NonNull::new(unsafe { bindings::rs_pci_get(device) }).map(Self)
    }

    /// The first of the machine's devices for which `select` gives a result, and that result.
    pub(crate) fn find<T>(select: impl Fn(&Self) -> Option<T>) -> Option<(Self, T)> {
        let mut previous = ptr::null_mut();
        loop {
            // SAFETY: `previous` is null, or has a reference, which the function trades for one to
            // the next device.
            let device = Self(NonNull::new(unsafe {
                bindings::rs_pci_get_next(previous)
            })?);
            match select(&device) {
                Some(result) => return Some((device, result)),
                None => previous = ManuallyDrop::new(device).as_raw(),
            }
        }
    }

    pub(crate) fn address(&self) -> PciAddress {
        // SAFETY: By the type invariant, the device and its bus are live.
        PciAddress(unsafe { bindings::rs_pci_address(self.as_raw()) })
    }

    /// The bridges between the device and its root complex, nearest first.
    pub(crate) fn bridges(&self) -> impl Iterator<Item = Self> {
        iter::successors(self.upstream_bridge(), Self::upstream_bridge)
    }

    fn upstream_bridge(&self) -> Option<Self> {
        // SAFETY: The bridge is live by the type invariant, or for a virtual function by the
        // contract of `from_device`. The function takes a reference to it.
        NonNull::new(unsafe { bindings::rs_pci_get_upstream_bridge(self.as_raw()) }).map(Self)
    }

    /// Counts from 0, and only the BARs for memory. `None` also if that BAR has no address.
    pub(crate) fn memory_bar(&self, nth: u32) -> Option<rs_pci_bar> {
        let mut bar = rs_pci_bar {
            start: 0,
            len: 0,
            bus_address: 0,
        };
        // SAFETY: By the type invariant the device is live, and `bar` is writable.
        unsafe { bindings::rs_pci_memory_bar(self.as_raw(), nth, &mut bar) }.then_some(bar)
    }

    /// Whether the device may ask the IOMMU for translations (Address Translation Services).
    pub(crate) fn has_ats_enabled(&self) -> bool {
        // SAFETY: By the type invariant, the device is live.
        unsafe { bindings::rs_pci_has_ats_enabled(self.as_raw()) }
    }

    /// 32 bits of the configuration space. `None` if they are out of reach, or the read fails.
    pub(crate) fn read_config(&self, offset: u16) -> Option<u32> {
        // SAFETY: By the type invariant, the device is live.
        let size = unsafe { bindings::rs_pci_config_size(self.as_raw()) };
        if i32::from(offset) >= size {
            return None;
        }
        // SAFETY: The device is live, and the kernel checks the offset's alignment.
        let value = unsafe { bindings::rs_pci_read_config(self.as_raw(), offset) };
        (value != u32::MAX).then_some(value)
    }

    pub(crate) fn as_raw(&self) -> *mut pci_dev {
        self.0.as_ptr()
    }
}

impl Clone for PciDevice {
    fn clone(&self) -> Self {
        // SAFETY: By the type invariant, the device is live.
        unsafe { bindings::rs_pci_hold(self.as_raw()) };
        // INVARIANT: The reference just taken is the new value's.
        Self(self.0)
    }
}

impl Drop for PciDevice {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, there is a reference to give back.
        unsafe { bindings::rs_pci_put(self.as_raw()) };
    }
}

/// The domain, and below it a byte for the bus and one for the device and function.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PciAddress(u64);

/// As in sysfs: `0000:3b:00.0`.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (domain, [devfn, bus, ..]) = (self.0 >> 16, self.0.to_le_bytes());
        write!(f, "{domain:04x}:{bus:02x}:{:02x}.{}", devfn >> 3, devfn & 7)
    }
}
