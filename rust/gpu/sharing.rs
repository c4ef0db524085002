// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lets the regions of a large buffer share one page table, however many NICs they are for.
//!
//! A persistent pin hears of no free, so an equal address does not show equal memory. Only the
//! driver can show that: the range's first and last pages are pinned again, and must have the
//! physical addresses and the GPU of the held table. That is enough for two reasons:
//!
//! - The held pin keeps its pages and its part of BAR1, so no other memory has those addresses.
//! - A pin lies within one allocation, and CUDA maps an allocation whole: `cuMemMap` refuses an
//!   offset or a shorter length, and `cuMemUnmap` a part. So the pages between the ends are in
//!   place too.
//!
//! A program that calls RM's ioctls itself could map just the two ends again. Its new region would
//! cover the whole allocation, to which it already holds a handle.

use super::page_table::{PageTable, PhysicalPage};
use super::range::PageRange;
use crate::runtime::{Arc, Array, Errno, IdTable, LockClass, Mutex, Process};

/// Sharing trades one get and put of the range for two of a page. Below this size, the extra trips
/// through the RM lock cost more than the pages do.
const MIN_SHARED_BYTES: u64 = 256 << 20;

const BUCKET_BITS: u32 = 6;

/// What a table was pinned for. Both parts can be reused, so a match says nothing of the memory.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    tgid: i32,
    pages: PageRange,
}

impl Key {
    /// For the current process. `None` if such a pin is not shared.
    fn new(pages: PageRange) -> Option<Self> {
        // Jetson's driver keeps only one mapping for each table.
        (pages.len() >= MIN_SHARED_BYTES && cfg!(not(rs_tegra))).then(|| Self {
            tgid: Process::current().pid,
            pages,
        })
    }

    /// A multiplicative hash, because large buffers differ only in their high address bits.
    fn bucket(self) -> usize {
        let mixed = (self.pages.start() ^ self.tgid as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> (u64::BITS - BUCKET_BITS)) as usize
    }
}

/// One entry for each [`Offer`].
type Bucket = IdTable<(Key, Arc<PageTable>)>;

/// The page tables of the live pins that are large enough to share.
#[derive(Clone)]
pub(super) struct SharedTables(Arc<Mutex<Array<Bucket>>>);

impl SharedTables {
    pub(super) fn new() -> Result<Self, Errno> {
        let buckets = Array::from_fn(1 << BUCKET_BITS, |_| IdTable::new())?;
        Arc::new(Mutex::new(buckets, LockClass::SharedTables)?).map(Self)
    }

    /// Lets the current process's later pins of `pages` find `table`. `None` if such a pin is not
    /// shared, or memory is short.
    pub(super) fn offer(&self, pages: PageRange, table: &Arc<PageTable>) -> Option<Offer> {
        let key = Key::new(pages)?;
        let mut buckets = self.0.lock();
        let id = buckets.get_mut(key.bucket())?.insert((key, table.clone()));
        Some(Offer {
            id: id.ok()?,
            bucket: key.bucket(),
            tables: self.clone(),
        })
    }

    /// The table that the current process last offered for `pages`.
    pub(super) fn find(&self, pages: PageRange) -> Option<Candidate> {
        let key = Key::new(pages)?;
        let buckets = self.0.lock();
        let mut entries = buckets.get(key.bucket())?.iter_from(0);
        let (_, (_, table)) = entries.rfind(|(_, (other, _))| *other == key)?;
        Some(Candidate {
            table: table.clone(),
            pages,
        })
    }
}

/// Keeps a page table in [`SharedTables`], until this is dropped.
pub(super) struct Offer {
    tables: SharedTables,
    bucket: usize,
    id: u64,
}

impl Drop for Offer {
    fn drop(&mut self) {
        let mut buckets = self.tables.0.lock();
        let bucket = buckets.get_mut(self.bucket);
        let entry = bucket.and_then(|bucket| bucket.remove(self.id));
        // The entry may have the last reference, and a put waits for the RM lock.
        drop(buckets);
        drop(entry);
    }
}

/// A page table that may be of freed memory, or of an earlier process with the same pid. It cannot
/// be mapped, and gives its table only to [`Self::verify`].
pub(super) struct Candidate {
    table: Arc<PageTable>,
    pages: PageRange,
}

impl Candidate {
    /// `ends` are where the driver has the first and the last page of the range now.
    pub(super) fn verify(self, ends: [PhysicalPage; 2]) -> Option<Arc<PageTable>> {
        let held = self.pages.first_and_last_page();
        let held = held.map(|page| self.table.page_at(page.start()));
        (held == ends.map(Some)).then_some(self.table)
    }
}
