// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPU driver's nv-p2p interface, made safe.

mod layout;
mod mapping;
mod persistent;

pub(crate) use layout::{Error, PAGE_SIZE};
pub(crate) use persistent::PIN_KIND;

use crate::runtime::{Errno, PciDevice};
use mapping::DmaMapping;
use persistent::PageTable;

/// GPU pages that stay where they are, and their mapping for a device.
///
/// Every method may sleep on the GPU driver's global lock.
///
/// # Invariants
///
/// `mapping` is of `table`, and ends before it does.
pub(crate) struct Pin {
    mapping: Option<DmaMapping>,
    table: PageTable,
}

impl Pin {
    /// Pins GPU memory of the current process. `start` and `len` are multiples of [`PAGE_SIZE`].
    pub(crate) fn new(start: u64, len: u64) -> Result<Self, Error> {
        Ok(Self {
            mapping: None,
            table: PageTable::get(start, len)?,
        })
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.mapping.is_some()
    }

    /// Maps the pages for `device`, in place of any other, and returns the DMA address of each.
    pub(crate) fn map(&mut self, device: PciDevice) -> Result<&[u64], Error> {
        // SAFETY: The mapping goes into `self.mapping`, which ends before `self.table` does.
        let mapping = unsafe { DmaMapping::new(&self.table, device) }?;
        Ok(self.mapping.insert(mapping).addresses())
    }

    /// Ends the mapping, if there is one. The error is only news: the mapping is gone regardless.
    pub(crate) fn unmap(&mut self) -> Result<(), Errno> {
        self.mapping.take().map_or(Ok(()), DmaMapping::unmap)
    }

    /// Drops the pin, but reports what the driver said.
    pub(crate) fn unpin(mut self) -> Result<(), Errno> {
        let unmapped = self.unmap();
        self.table.put().and(unmapped)
    }
}
