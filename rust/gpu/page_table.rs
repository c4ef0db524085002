// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The page table of a persistent pin.

use super::nv_p2p::{page_size, RawTable};
use super::range::PageRange;
use crate::runtime::Array;
use crate::stats::{Cause, Failure, PinKind, Recorder, RegionState, Step};

/// Where a pinned page lies. No other memory can lie there while the pin lasts.
#[derive(PartialEq)]
pub(super) struct PhysicalPage {
    gpu_uuid: [u8; 16],
    address: u64,
}

/// GPU pages that stay pinned until this is dropped, even if the program frees them. The driver
/// never calls back, so there is no race with a free. Any task may drop it.
///
/// # Invariants
///
/// `raw` is a live persistent pin of `pages`, which this value owns. Outside [`Self::new`], it has
/// passed its check.
pub(super) struct PageTable {
    raw: RawTable,
    pages: PageRange,
    /// For an unmap or a put that fails.
    pub(super) recorder: Recorder,
}

impl PageTable {
    /// # Safety
    ///
    /// `raw` must be a live persistent pin of `pages`.
    pub(super) unsafe fn new(
        raw: RawTable,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<Self, Failure> {
        // INVARIANT: The caller vouches for the pin, and it is returned only if the check passes.
        let table = Self {
            raw,
            pages,
            recorder: recorder.clone(),
        };
        // SAFETY: By the type invariant, the table is live.
        unsafe { table.raw.check() }?;
        Ok(table)
    }

    /// The table is live, and has passed its check, for as long as it is borrowed.
    pub(super) fn raw(&self) -> &RawTable {
        &self.raw
    }

    /// The page that is pinned for the virtual `address`.
    pub(super) fn page_at(&self, address: u64) -> Option<PhysicalPage> {
        let offset = address.checked_sub(self.pages.start())?;
        let index = usize::try_from(offset.checked_div(page_size())?).ok()?;
        // SAFETY: By the type invariant, the table is live and has passed its check.
        unsafe {
            Some(PhysicalPage {
                gpu_uuid: self.raw.gpu_uuid()?,
                address: self.raw.physical_address(index)?,
            })
        }
    }

    /// `None` on Jetson, whose driver does not tell.
    pub(super) fn first_physical_address(&self) -> Option<u64> {
        // SAFETY: By the type invariant, the table is live and has passed its check.
        unsafe { self.raw.physical_address(0) }
    }

    pub(super) fn physical_addresses(&self) -> Result<Array<u64>, Cause> {
        let mut copy =
            Array::from_fn(self.pages.page_count(), |_| 0).map_err(|_| Cause::NoMemory)?;
        // SAFETY: By the type invariant, the table is live and has passed its check.
        unsafe { copy_physical_addresses(&self.raw, &mut copy) }?;
        Ok(copy)
    }

    /// Lists the request as an orphan. Even a pin of one page keeps its whole buffer from being
    /// freed, so the line has the size of the request.
    #[cold]
    fn record_leak(&self, failure: Failure) {
        self.recorder.fail(Step::Unpin, failure);
        let pages = PageRange::covering(self.recorder.span()).unwrap_or(self.pages);
        if let Ok(listing) = self.recorder.list(PinKind::Persistent, pages.len()) {
            listing.set_state(RegionState::Orphaned);
            listing.keep();
        }
    }
}

impl Drop for PageTable {
    /// The put is never repeated. The driver drops the pin's reference to the GPU whatever it
    /// returns, so a second put would drop another user's.
    fn drop(&mut self) {
        // SAFETY: By the type invariant the pin is live and ours, and this is its last use.
        if let Err(errno) = unsafe { self.raw.put() } {
            self.record_leak(Failure::of_driver(errno));
        }
    }
}

/// # Safety
///
/// `table` must have passed its check, and must be live throughout the call.
pub(super) unsafe fn copy_physical_addresses(
    table: &RawTable,
    copy: &mut [u64],
) -> Result<(), Cause> {
    for (index, slot) in (0..copy.len()).zip(copy) {
        // SAFETY: The caller vouches for the table.
        *slot = unsafe { table.physical_address(index) }.ok_or(Cause::PageCount)?;
    }
    Ok(())
}
