// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The page table of a persistent pin.

use super::nv_p2p::{page_size, RawTable};
use super::put_lock::PutLock;
use super::range::PageRange;
use crate::runtime::{Arc, Errno};
use crate::stats::{Cause, Failure, Gpu, Location, PinKind, Recorder, RegionState, Step};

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
/// `raw` is a live persistent pin of `pages`, which this value owns. Outside [`Self::get`], it has
/// passed its check.
pub(super) struct PageTable {
    raw: RawTable,
    pages: PageRange,
    /// A copy, since the table cannot be read after a put that failed.
    pub(super) location: Location,
    /// For an unmap or a put that fails.
    pub(super) recorder: Recorder,
}

impl PageTable {
    /// Pins memory of the current process.
    pub(super) fn get(pages: PageRange, recorder: &Recorder) -> Result<Self, Failure> {
        let raw = get_raw_table(pages, None)?;
        // INVARIANT: A get with no token makes a persistent pin, which is returned only if the
        // check passes.
        let mut table = Self {
            raw,
            pages,
            location: Location::default(),
            recorder: recorder.clone(),
        };
        // SAFETY: By the type invariant, the table is live.
        unsafe { table.raw.check() }?;
        // SAFETY: It has also passed its check.
        table.location = unsafe { location_of(&table.raw) };
        Ok(table)
    }

    #[inline(never)] // to keep the table out of the caller's stack frame
    pub(super) fn get_counted(pages: PageRange, recorder: &Recorder) -> Result<Arc<Self>, Failure> {
        Arc::new(Self::get(pages, recorder)?).map_err(|_| Cause::NoMemory.into())
    }

    pub(super) fn pages(&self) -> PageRange {
        self.pages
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
        let address = unsafe { self.raw.physical_address(index) }?;
        let Gpu::Uuid(gpu_uuid) = self.location.gpu else {
            return None;
        };
        Some(PhysicalPage { gpu_uuid, address })
    }

    pub(super) fn copy_physical_addresses(&self, copy: &mut [u64]) -> Result<(), Cause> {
        // SAFETY: By the type invariant, the table is live and has passed its check.
        unsafe { copy_physical_addresses(&self.raw, copy) }
    }

    /// Lists the request as an orphan. Even a pin of one page keeps its whole buffer from being
    /// freed, so the line has the size of the request.
    #[cold]
    fn record_leak(&self, failure: Failure) {
        self.recorder.fail(Step::Unpin, failure);
        let pages = PageRange::covering(self.recorder.span()).unwrap_or(self.pages);
        let location = self.location;
        if let Ok(listing) = self
            .recorder
            .list(PinKind::Persistent, pages.into(), location)
        {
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

/// With a `token`, the pin is a callback pin. The driver gives `EINVAL` both for a range that
/// leaves its allocation and for memory that is not its own. `region` tells the two apart.
pub(super) fn get_raw_table(pages: PageRange, token: Option<u64>) -> Result<RawTable, Failure> {
    let _put_lock = PutLock::for_get(pages.len());
    // SAFETY: The range is a `PageRange`, and the lock excludes this module's puts of callback
    // pins.
    let table = unsafe { RawTable::get(pages.start(), pages.len(), token) };
    table.map_err(|errno| match errno {
        Errno::EINVAL => Cause::SpansAllocations.into(),
        Errno::ENOMEM => Cause::Bar1Full.into(),
        Errno::EOPNOTSUPP => Cause::PinUnsupported.into(),
        Errno::ESTALE => Cause::Revoked.into(),
        other => Failure::of_driver(other),
    })
}

/// Jetson's driver tells neither part.
///
/// # Safety
///
/// `table` must have passed its check, and must be live throughout the call.
pub(super) unsafe fn location_of(table: &RawTable) -> Location {
    // SAFETY: The caller vouches for the table.
    let (uuid, physical) = unsafe { (table.gpu_uuid(), table.physical_address(0)) };
    Location {
        gpu: uuid.map_or(Gpu::Unknown, Gpu::Uuid),
        physical,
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
