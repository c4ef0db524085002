// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The addresses at which one PCI device reaches the pages of a pin.

use super::{Pin, PAGE_SIZE_CODE};
use crate::bindings;
use crate::gpu::{layout, Error, Table};
use crate::runtime::{Errno, PciDevice};
use core::{ptr, slice};

/// # Invariants
///
/// `raw` is from a successful mapping of `pages` pages for `device`, and is not yet unmapped.
#[must_use]
pub(crate) struct DmaMapping {
    raw: *mut bindings::nvidia_p2p_dma_mapping,
    pages: u64,
    device: PciDevice,
}

// SAFETY: The driver lets any task end a mapping.
unsafe impl Send for DmaMapping {}

impl DmaMapping {
    pub(super) fn new(table: Table, pages: u64, device: PciDevice) -> Result<Self, Errno> {
        let mut raw = ptr::null_mut();
        // SAFETY: The device is live and `raw` is writable. By the contract, the table was live
        // when this call began. The driver does not guard against a callback pin's being freed
        // during the call, and no caller can: see `Documentation/lifetimes.md`.
        let status =
            unsafe { bindings::nvidia_p2p_dma_map_pages(device.as_raw(), table, &mut raw) };
        Errno::check(status).map(|()| Self { raw, pages, device })
    }

    /// The DMA address of each page.
    pub(crate) fn addresses(&self) -> Result<&[u64], Error> {
        // SAFETY: By the contract the mapping is live, and every version begins with this field.
        let version = unsafe { (*self.raw).version };
        layout::check_version(version, bindings::NVIDIA_P2P_DMA_MAPPING_VERSION)?;
        // SAFETY: The mapping is live, and its version promises these fields.
        let (size_code, count) = unsafe { ((*self.raw).page_size_type, (*self.raw).entries) };
        layout::check_pages((size_code, count), (PAGE_SIZE_CODE, self.pages))?;
        // SAFETY: The mapping owns an array of that many addresses, which is not empty as no pin
        // is. The driver leaves it alone for as long as the mapping is live.
        Ok(unsafe { slice::from_raw_parts((*self.raw).dma_addresses, count as usize) })
    }

    /// Does not take the driver's lock. After an error, the mapping ends with its pin.
    pub(crate) fn unmap(self, pin: &Pin) -> Result<(), Errno> {
        // SAFETY: By the contract, this is a live mapping of that live table for this device.
        Errno::check(unsafe {
            bindings::nvidia_p2p_dma_unmap_pages(self.device.as_raw(), pin.table, self.raw)
        })
    }
}
