// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPU pages that stay where they are.

use super::{callback, persistent, DmaMapping, PAGE_SIZE, PAGE_SIZE_CODE};
use crate::bindings;
use crate::gpu::{layout, Error, FreeCallback, PinKind, Table};
use crate::runtime::{Errno, PciDevice};

/// All but [`Pin::check`] wait for the driver's one lock.
///
/// # Invariants
///
/// `table` is from a successful get of this `kind`, of `pages` pages at `start`, and is not put.
#[must_use]
pub(crate) struct Pin {
    pub(super) table: Table,
    start: u64,
    pages: u64,
    kind: PinKind,
}

// SAFETY: The table is in kernel memory, and is tied to no task.
unsafe impl Send for Pin {}

impl Pin {
    /// Pins GPU memory of the current process. `start` and `len` are multiples of [`PAGE_SIZE`].
    #[inline(always)]
    pub(crate) fn persistent(start: u64, len: u64) -> Result<Self, Errno> {
        persistent::get(start, len).map(|table| Self::new(table, start, len, PinKind::Persistent))
    }

    /// The same, for a pin whose `on_free` may be called with `token` even before this returns.
    pub(crate) fn with_callback(
        start: u64,
        len: u64,
        on_free: FreeCallback,
        token: u64,
    ) -> Result<Self, Errno> {
        let table = callback::get(start, len, on_free, token)?;
        Ok(Self::new(table, start, len, PinKind::Callback))
    }

    fn new(table: Table, start: u64, len: u64, kind: PinKind) -> Self {
        Self {
            table,
            start,
            pages: len / PAGE_SIZE,
            kind,
        }
    }

    /// Refuses a table that is not what was asked for.
    pub(crate) fn check(&self) -> Result<(), Error> {
        // SAFETY: By the contract the table is live, and every version begins with this field.
        let version = unsafe { (*self.table).version };
        layout::check_version(version, bindings::NVIDIA_P2P_PAGE_TABLE_VERSION)?;
        // SAFETY: The table is live, and its version promises these fields.
        let (size_code, count) = unsafe { ((*self.table).page_size, (*self.table).entries) };
        layout::check_pages((size_code, count), (PAGE_SIZE_CODE, self.pages))
    }

    pub(crate) fn map(&self, device: PciDevice) -> Result<DmaMapping, Errno> {
        DmaMapping::new(self.table, self.pages, device)
    }

    /// Ends the pin and its mappings. After an error the pin is still there.
    pub(crate) fn put(self) -> Result<(), (Self, Errno)> {
        let result = match self.kind {
            // SAFETY: By the type invariant, this is a persistent pin of `start` that is not put.
            PinKind::Persistent => unsafe { persistent::put(self.start, self.table) },
            PinKind::Callback => callback::put(self.start, self.table),
        };
        result.map_err(|errno| (self, errno))
    }
}
