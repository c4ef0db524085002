// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The addresses at which one PCI device reaches the pages of a pin.

use super::layout::{self, Error};
use super::PageTable;
use crate::bindings;
use crate::runtime::{Errno, PciDevice};
use core::{mem, ptr, slice};

/// # Invariants
///
/// - `raw` is a live mapping of the live `table` for `device`. It is null once unmapped, which
///   happens only on the way to being dropped.
/// - Once [`DmaMapping::new`] has returned it, `raw` has a known version and at least one entry.
pub(super) struct DmaMapping {
    raw: *mut bindings::nvidia_p2p_dma_mapping,
    table: *mut bindings::nvidia_p2p_page_table,
    device: PciDevice,
}

// SAFETY: The driver lets any task end a mapping.
unsafe impl Send for DmaMapping {}

impl DmaMapping {
    /// # Safety
    ///
    /// The result must be dropped before `table` is.
    pub(super) unsafe fn new(table: &PageTable, device: PciDevice) -> Result<Self, Error> {
        let mut raw = ptr::null_mut();
        // SAFETY: The device and the table are live, and `raw` is writable.
        let status = unsafe {
            bindings::nvidia_p2p_dma_map_pages(device.as_raw(), table.as_raw(), &mut raw)
        };
        Errno::check(status).map_err(Error::Driver)?;
        // INVARIANT: The call succeeded, and the caller keeps the table alive.
        let mapping = Self {
            raw,
            table: table.as_raw(),
            device,
        };

        // SAFETY: The mapping is live, and every version of it begins with this field.
        let version = unsafe { (*raw).version };
        layout::check_version(version, bindings::NVIDIA_P2P_DMA_MAPPING_VERSION)?;
        // SAFETY: The mapping is live, and its version promises these fields.
        let (size_code, count) = unsafe { ((*raw).page_size_type, (*raw).entries) };
        // INVARIANT: The driver pins no empty range, so an equal count is not zero.
        layout::check_pages(size_code, count, table.pages())?;
        Ok(mapping)
    }

    pub(super) fn addresses(&self) -> &[u64] {
        // SAFETY: By the type invariants the mapping is live and has these fields. It owns an
        // array of that many addresses, which the driver leaves alone until the unmap.
        unsafe { slice::from_raw_parts((*self.raw).dma_addresses, (*self.raw).entries as usize) }
    }

    pub(super) fn unmap(mut self) -> Result<(), Errno> {
        self.end()
    }

    fn end(&mut self) -> Result<(), Errno> {
        let raw = mem::replace(&mut self.raw, ptr::null_mut());
        if raw.is_null() {
            return Ok(());
        }
        // SAFETY: By the type invariants, `raw` is a live mapping of this table for this device.
        Errno::check(unsafe {
            bindings::nvidia_p2p_dma_unmap_pages(self.device.as_raw(), self.table, raw)
        })
    }
}

impl Drop for DmaMapping {
    fn drop(&mut self) {
        // The put of the table frees a mapping that could not be ended here.
        let _ = self.end();
    }
}
