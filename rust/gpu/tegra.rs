// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The nv-p2p calls of Jetson's `nvidia-p2p.ko`, which have the same names and another ABI.
//! `discrete.rs` documents the functions, and their safety requirements are the same.
//!
//! The GPU's memory is ordinary pages, on which a pin holds references until it is put. So every
//! pin is persistent, and the free callback does nothing. It could not safely do more: it comes
//! from an MMU notifier, also for a `fork` or a neighbour's `munmap`, and from within the put.
//!
//! This relies on how Jetson Linux 36 behaves, which no probe can see.

#[cfg(rs_backend = "dma_buf")]
compile_error!(
    "this driver allows a pin only one mapping, and an export has one for each importer"
);

use super::table_checks;
use crate::bindings::{self, nvidia_p2p_dma_mapping, nvidia_p2p_page_table};
use crate::runtime::mm::{page_shift, Mm};
use crate::runtime::{Array, Errno, PciDevice};
use crate::stats::{Cause, Failure};
use core::sync::atomic::{AtomicBool, Ordering};
use core::{mem, ptr, slice};

pub(super) const LAST_PAGE: u64 = (64u64 << 10).wrapping_neg();

/// The unit of pinning is the host's page, though a table always says 4 KiB.
pub(crate) fn page_size() -> u64 {
    1u64.wrapping_shl(page_shift())
}

/// The driver takes its list of pages from `kmalloc`, which warns if that is for over 2 GiB.
/// Rounding may add a page.
pub(crate) fn max_pin_bytes() -> u64 {
    (2u64 << 30).wrapping_sub(page_size())
}

/// # Invariants
///
/// `raw` is from a successful get of `pages` pages. It is *live* until it is put.
pub(super) struct RawTable {
    raw: *mut nvidia_p2p_page_table,
    pages: u32,
    /// The driver keeps only one mapping for each table.
    is_mapped: AtomicBool,
    /// When the memory is unmapped the driver drops its one reference to the `mm`, and a put drops
    /// it again. This reference pays for the second drop.
    mm: Option<Mm>,
}

// SAFETY: The table is in kernel memory, and is tied to no task.
unsafe impl Send for RawTable {}
// SAFETY: `is_mapped` lets one task at a time map or unmap, and nothing else writes to the table.
unsafe impl Sync for RawTable {}

impl RawTable {
    pub(super) unsafe fn get(start: u64, len: u64, token: Option<u64>) -> Result<Self, Errno> {
        if token.is_some() {
            return Err(Errno::EOPNOTSUPP);
        }
        let (mm, mut raw) = (Mm::current().ok_or(Errno::EINVAL)?, ptr::null_mut());
        // The driver would take any of the process's pages, even those that it may not write.
        // SAFETY: The current task has an `mm`, which the function only reads.
        if !unsafe { bindings::rs_tegra_is_gpu_mapping(start, len) } {
            return Err(Errno::EINVAL);
        }
        // SAFETY: `raw` is writable, and the driver checks the range.
        match Errno::check(unsafe { bindings::rs_tegra_get(start, len, &mut raw) }) {
            Ok(()) => Ok(Self {
                raw,
                pages: len.wrapping_shr(page_shift()) as u32,
                is_mapped: AtomicBool::new(false),
                mm: Some(mm),
            }),
            // The VMA has no pages behind it.
            Err(Errno::EFAULT) => Err(Errno::EINVAL),
            Err(other) => Err(other),
        }
    }

    pub(super) unsafe fn check(&self) -> Result<(), Failure> {
        // SAFETY: The table is live by the precondition.
        unsafe { table_checks::page_table(self.raw, self.pages.into()) }
    }

    pub(super) unsafe fn gpu_uuid(&self) -> Option<[u8; 16]> {
        None
    }

    /// The table has `struct page`s, which the driver maps.
    pub(super) unsafe fn physical_address(&self, _index: usize) -> Option<u64> {
        None
    }

    pub(super) unsafe fn map(&self, device: PciDevice) -> Result<RawMapping, Failure> {
        let mut addresses =
            Array::from_fn(self.pages as usize, |_| 0).map_err(|_| Cause::NoMemory)?;
        if self.is_mapped.swap(true, Ordering::Acquire) {
            return Err(Cause::OutOfOrder.into());
        }
        let mut raw = ptr::null_mut();
        // SAFETY: The table is live by the precondition, `device` holds a reference, and `raw` is
        // writable.
        let status = unsafe { bindings::rs_p2p_map(device.as_raw(), self.raw, &mut raw) };
        if status != 0 || raw.is_null() {
            self.is_mapped.store(false, Ordering::Release);
            // When the DMA API fails, the driver reports success and gives no mapping.
            let errno = Errno::check(status).err().unwrap_or(Errno::EIO);
            return Err(Failure::of_driver(errno));
        }
        // SAFETY: The mapping has just been made, and its table is live.
        let listed = unsafe { list_pages(raw, &mut addresses) };
        Ok(RawMapping {
            raw,
            device,
            addresses: listed.map(|()| addresses),
        })
    }

    pub(super) unsafe fn addresses<'a>(
        &self,
        mapping: &'a RawMapping,
    ) -> Result<&'a [u64], Failure> {
        mapping.addresses.as_deref().map_err(|failure| *failure)
    }

    pub(super) unsafe fn unmap(&self, mapping: &RawMapping) -> Result<(), Errno> {
        // SAFETY: By the precondition, this is a live mapping of a live table.
        let status =
            unsafe { bindings::rs_p2p_unmap(mapping.device.as_raw(), self.raw, mapping.raw) };
        self.is_mapped.store(status != 0, Ordering::Release);
        // After a failure the driver still points to the device.
        Errno::check(status).inspect_err(|_| mem::forget(mapping.device.clone()))
    }

    /// Waits for every callback, and never fails.
    pub(super) unsafe fn put(&mut self) -> Result<(), Errno> {
        // SAFETY: The table is live by the precondition, and stays allocated after the put. The put
        // needs a reference to the `mm`, for which ours stands in if need be. No notifier runs
        // afterwards, so the count of users has settled.
        let was_unmapped = unsafe {
            let is_readable = self.check().is_ok();
            bindings::rs_tegra_put(self.raw);
            // A table of another layout cannot tell, and a leak is the safer guess.
            let was_unmapped = !is_readable || bindings::rs_tegra_notifier_users(self.raw) == 0;
            bindings::rs_tegra_free_table(self.raw);
            was_unmapped
        };
        if was_unmapped {
            mem::forget(self.mm.take());
        }
        Ok(())
    }
}

/// # Invariants
///
/// `raw` is from a successful map for `device`, and has not been unmapped.
pub(super) struct RawMapping {
    raw: *mut nvidia_p2p_dma_mapping,
    device: PciDevice,
    addresses: Result<Array<u64>, Failure>,
}

// SAFETY: The driver lets any task end a mapping.
unsafe impl Send for RawMapping {}
// SAFETY: The driver never changes a live mapping.
unsafe impl Sync for RawMapping {}

/// Fills in the address of each page. The driver's entries are of any number of pages each.
///
/// # Safety
///
/// `mapping` must be live.
unsafe fn list_pages(
    mapping: *const nvidia_p2p_dma_mapping,
    pages: &mut [u64],
) -> Result<(), Failure> {
    // SAFETY: The mapping is live. Once its version has passed, both arrays have `count` entries.
    let (count, starts, lengths) = unsafe {
        let count = table_checks::mapping(mapping)?;
        let starts = bindings::rs_p2p_mapping_addresses(mapping);
        let lengths = bindings::rs_tegra_mapping_lengths(mapping);
        let len = count as usize;
        (
            count,
            slice::from_raw_parts(starts, len),
            slice::from_raw_parts(lengths, len),
        )
    };

    let wrong_count = Failure::with_value(Cause::PageCount, count);
    let mut slots = pages.iter_mut();
    for (&start, &len) in starts.iter().zip(lengths) {
        if len.trailing_zeros() < page_shift() {
            return Err(wrong_count);
        }
        for page in 0..u64::from(len).wrapping_shr(page_shift()) {
            let slot = slots.next().ok_or(wrong_count)?;
            *slot = start.wrapping_add(page.wrapping_shl(page_shift()));
        }
    }
    slots.next().map_or(Ok(()), |_| Err(wrong_count))
}
