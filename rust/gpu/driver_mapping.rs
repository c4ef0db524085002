// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPU driver's mapping of a persistent pin.

use super::nv_p2p::RawMapping;
use super::page_table::PageTable;
use crate::runtime::{Arc, PciDevice};
use crate::stats::{Failure, Step};

/// A mapping by `nvidia_p2p_dma_map_pages`. The device must have stopped using the addresses when
/// this is dropped.
///
/// # Invariants
///
/// `raw` is a live mapping of `table`, which this value owns.
pub(super) struct DriverMapping {
    raw: RawMapping,
    table: Arc<PageTable>,
}

impl DriverMapping {
    pub(super) fn new(table: &Arc<PageTable>, device: PciDevice) -> Result<Self, Failure> {
        // SAFETY: A `PageTable` is live and has passed its check.
        let raw = unsafe { table.raw().map(device) }?;
        Ok(Self {
            raw,
            table: table.clone(),
        })
    }

    /// The DMA address of each page.
    pub(super) fn addresses(&self) -> Result<&[u64], Failure> {
        // SAFETY: By the type invariant the mapping is this table's, and both outlive the borrow.
        unsafe { self.table.raw().addresses(&self.raw) }
    }
}

impl Drop for DriverMapping {
    /// After an unmap that fails, the mapping ends when the page table is put.
    fn drop(&mut self) {
        // SAFETY: By the type invariant this is a live mapping of the table, and is ours to end.
        if let Err(errno) = unsafe { self.table.raw().unmap(&self.raw) } {
            let failure = Failure::of_driver(errno);
            self.table.recorder.fail(Step::Unmap, failure);
        }
    }
}
