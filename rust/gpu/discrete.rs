// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The nv-p2p calls of `nvidia.ko`. A get, a map and a put each wait for the RM lock.
//!
//! [`RawTable`] and [`RawMapping`] are handles, which release nothing. Each has one owner
//! elsewhere.

use super::table_checks;
use crate::bindings::{self, nvidia_p2p_dma_mapping, nvidia_p2p_page_table};
use crate::runtime::{Errno, PciDevice};
use crate::stats::{Cause, Failure};
use core::{mem, ptr, slice};

const PAGE_SIZE: u64 = 64 << 10;

/// No process has memory there, since RM registers no range whose end overflows.
pub(super) const LAST_PAGE: u64 = PAGE_SIZE.wrapping_neg();

/// The size of a GPU page, which is the unit of pinning and a power of two.
pub(crate) fn page_size() -> u64 {
    PAGE_SIZE
}

/// No GPU has as much memory, and the driver allocates in proportion to the length before it looks
/// at the address.
pub(crate) fn max_pin_bytes() -> u64 {
    2 << 40
}

/// # Invariants
///
/// `raw` is from a successful get of `pages` pages at `start`. It is *live* until it is put or its
/// free callback returns.
pub(super) struct RawTable {
    raw: *mut nvidia_p2p_page_table,
    start: u64,
    pages: u32,
    has_callback: bool,
}

// SAFETY: The table is in kernel memory, and is tied to no task.
unsafe impl Send for RawTable {}
// SAFETY: The driver has a lock for each table's list of mappings, and changes nothing else in a
// live table.
unsafe impl Sync for RawTable {}

impl RawTable {
    /// Pins memory of the current process. With a `token` this is a callback pin, whose free
    /// callback may come even before the call returns.
    ///
    /// `ESTALE` means that the memory was freed after the driver had pinned it, and before it had
    /// armed the callback. The driver has then leaked the table.
    ///
    /// # Safety
    ///
    /// `start` and `len` must be those of a `PageRange` or of [`LAST_PAGE`], and this module must
    /// not be putting a callback pin: see `put_lock.rs`.
    pub(super) unsafe fn get(start: u64, len: u64, token: Option<u64>) -> Result<Self, Errno> {
        // SAFETY: The precondition is the same.
        let raw = match unsafe { get_pages(start, len, token) } {
            (Ok(()), raw) => raw,
            (Err(errno), raw) if token.is_none() || errno == Errno::ENOMEM || !raw.is_null() => {
                return Err(errno)
            }
            // Drivers 470 to 595 clear the pointer only where they undo a pin. A later one might
            // clear it after every failure.
            // SAFETY: The range is the last page, so the get makes no pin.
            (Err(errno), _) => match unsafe { get_pages(LAST_PAGE, PAGE_SIZE, token) } {
                (Err(Errno::EINVAL), raw) if raw.is_null() => return Err(errno),
                _ => return Err(Errno::ESTALE),
            },
        };
        Ok(Self {
            raw,
            start,
            pages: (len / PAGE_SIZE) as u32,
            has_callback: token.is_some(),
        })
    }

    /// Refuses a table that is not what was asked for.
    ///
    /// # Safety
    ///
    /// The table must be live.
    pub(super) unsafe fn check(&self) -> Result<(), Failure> {
        // SAFETY: The table is live by the precondition.
        unsafe { table_checks::page_table(self.raw, self.pages.into()) }
    }

    /// # Safety
    ///
    /// The table must have passed [`Self::check`], and must be live throughout the call.
    pub(super) unsafe fn gpu_uuid(&self) -> Option<[u8; 16]> {
        // SAFETY: The table is live, and its UUID is null or has 16 bytes.
        unsafe {
            let uuid = bindings::rs_p2p_table_gpu_uuid(self.raw);
            uuid.cast::<[u8; 16]>().as_ref().copied()
        }
    }

    /// `None` for an `index` outside the table.
    ///
    /// # Safety
    ///
    /// The table must have passed [`Self::check`], and must be live throughout the call.
    pub(super) unsafe fn physical_address(&self, index: usize) -> Option<u64> {
        let index = u32::try_from(index).ok().filter(|it| *it < self.pages)?;
        // SAFETY: The table is live, and its check showed `self.pages` entries.
        Some(unsafe { bindings::rs_p2p_table_physical_address(self.raw, index) })
    }

    /// # Safety
    ///
    /// The table must be a live persistent pin that has passed [`Self::check`]. The driver uses it
    /// before and after the RM lock, so it could use a callback pin's table after its free.
    pub(super) unsafe fn map(&self, device: PciDevice) -> Result<RawMapping, Failure> {
        let mut raw = ptr::null_mut();
        // SAFETY: The table is live by the precondition, `device` holds a reference, and `raw` is
        // writable.
        let status = unsafe { bindings::rs_p2p_map(device.as_raw(), self.raw, &mut raw) };
        match Errno::check(status) {
            Ok(()) => Ok(RawMapping { raw, device }),
            Err(Errno::EOPNOTSUPP) => Err(Cause::MapUnsupported.into()),
            Err(errno) => Err(Failure::of_driver(errno)),
        }
    }

    /// # Safety
    ///
    /// `mapping` must be of this table, which must be live for as long as the result is used.
    pub(super) unsafe fn addresses<'a>(
        &self,
        mapping: &'a RawMapping,
    ) -> Result<&'a [u64], Failure> {
        // SAFETY: A mapping is live as long as its table. Once the checks have passed it has that
        // many addresses, which is at least one, and the driver never changes them.
        unsafe {
            let entries = table_checks::mapping(mapping.raw)?;
            let size_code = bindings::rs_p2p_mapping_page_size(mapping.raw);
            table_checks::shape(size_code, entries, self.pages.into())?;
            let first = bindings::rs_p2p_mapping_addresses(mapping.raw);
            Ok(slice::from_raw_parts(first, entries as usize))
        }
    }

    /// Does not take the RM lock.
    ///
    /// # Safety
    ///
    /// `mapping` must be of this table, which must be live. The mapping must not be used again.
    pub(super) unsafe fn unmap(&self, mapping: &RawMapping) -> Result<(), Errno> {
        // SAFETY: By the precondition, this is a live mapping of a live table, for this device.
        let status =
            unsafe { bindings::rs_p2p_unmap(mapping.device.as_raw(), self.raw, mapping.raw) };
        // After a failure the driver still points to the device, until the pin ends.
        Errno::check(status).inspect_err(|_| mem::forget(mapping.device.clone()))
    }

    /// Ends the pin. For a callback pin the driver uses the pointer only as a key, and also reports
    /// success if the current process has no pin under it. conftest refuses the drivers that read
    /// the table first: see `probes/safe_put.c`.
    ///
    /// # Safety
    ///
    /// A persistent pin must be live, and must not be put again, whatever the result. For a
    /// callback pin, this module must not have made a get since the table was last known to be
    /// live, nor make one during the call.
    pub(super) unsafe fn put(&mut self) -> Result<(), Errno> {
        // SAFETY: By the precondition, the pointer is this pin's table or no other of this
        // module's.
        Errno::check(unsafe {
            match self.has_callback {
                true => bindings::rs_p2p_put_with_callback(self.start, self.raw),
                false => bindings::rs_p2p_put_persistent(self.start, self.raw),
            }
        })
    }
}

/// Returns the result, and the pointer that the driver left. After a failure that may dangle.
///
/// # Safety
///
/// As for [`RawTable::get`].
unsafe fn get_pages(
    start: u64,
    len: u64,
    token: Option<u64>,
) -> (Result<(), Errno>, *mut nvidia_p2p_page_table) {
    let mut raw = ptr::null_mut();
    // SAFETY: `raw` is writable, and the driver checks the range.
    let status = unsafe {
        match token {
            Some(token) => bindings::rs_p2p_get_with_callback(start, len, &mut raw, token),
            None => bindings::rs_p2p_get_persistent(start, len, &mut raw),
        }
    };
    (Errno::check(status), raw)
}

/// # Invariants
///
/// `raw` is from a successful map for `device`, and has not been unmapped.
pub(super) struct RawMapping {
    raw: *mut nvidia_p2p_dma_mapping,
    device: PciDevice,
}

// SAFETY: The driver lets any task end a mapping.
unsafe impl Send for RawMapping {}
// SAFETY: The driver never changes a live mapping.
unsafe impl Sync for RawMapping {}
