// SPDX-License-Identifier: GPL-2.0 OR MIT

//! nv-p2p as Jetson's `nvidia-p2p.ko` has it, with the same names and another ABI.
//!
//! The GPU's memory is ordinary pages, on which a pin holds references until its holder drops them.
//! So every pin here is persistent, and the free callback calls for no action. It could not safely
//! take any: it comes from an MMU notifier, also for a `fork` or a neighbour's `munmap`, and from
//! within the put.
//!
//! This leans on how Jetson Linux 36 behaves, which no probe can see.

#[cfg(rs_backend = "dma_buf")]
compile_error!(
    "this driver allows a pin only one mapping, and an export has one for each importer"
);

use super::{layout, Error, FreeCallback, PinKind, Table};
use crate::bindings;
use crate::runtime::{Array, Errno, Mm, PciDevice};
use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::{mem, slice};

/// The unit of pinning is the host's page, though a table always says 4 KiB.
pub(crate) const PAGE_SIZE: u64 = bindings::rs_page_size;
const PAGE_SIZE_CODE: u32 = bindings::NVIDIA_P2P_PAGE_SIZE_4KB;

/// The driver takes its list of pages from `kmalloc`, which warns if that is for over 2 GiB.
/// Rounding may add a page.
pub(crate) const MAX_PIN_BYTES: u64 = (2 << 30) - PAGE_SIZE;

pub(crate) const PIN_KINDS: &[PinKind] = &[PinKind::Persistent];

extern "C" fn ignore(_data: *mut c_void) {}

/// No callback outlasts the put of its pin, so there is none to wait for.
pub(crate) fn wait_for_callbacks(_on_free: FreeCallback) {}

/// # Invariants
///
/// `table` is from a successful get of `pages` pages in `mm`, and is not put.
#[must_use]
pub(crate) struct Pin {
    table: Table,
    pages: u64,
    /// When the memory is unmapped the driver drops its one reference to this, and a put drops it
    /// again. This is the reference that pays for that.
    mm: Mm,
}

// SAFETY: The table is in kernel memory, and is tied to no task.
unsafe impl Send for Pin {}

impl Pin {
    /// Pins memory of the current process. `start` and `len` are multiples of [`PAGE_SIZE`].
    pub(crate) fn persistent(start: u64, len: u64) -> Result<Self, Errno> {
        let (mm, mut table) = (Mm::current().ok_or(Errno::EINVAL)?, ptr::null_mut());
        // The driver would take any of the process's pages, even those that it may not write.
        // SAFETY: The current task has an address space, which this only reads.
        if !unsafe { bindings::rs_is_gpu_mapping(start, len) } {
            return Err(Errno::EINVAL);
        }
        // SAFETY: `table` is writable, the driver checks the range, and nobody follows the data.
        let status = unsafe {
            bindings::nvidia_p2p_get_pages(
                start,
                len,
                &mut table,
                Some(ignore),
                ptr::dangling_mut(),
            )
        };
        let pages = len / PAGE_SIZE;
        match Errno::check(status) {
            Ok(()) => Ok(Self { table, pages, mm }),
            // The mapping has no pages behind it.
            Err(Errno::EFAULT) => Err(Errno::EINVAL),
            Err(other) => Err(other),
        }
    }

    pub(crate) fn with_callback(_: u64, _: u64, _: FreeCallback, _: u64) -> Result<Self, Errno> {
        Err(Errno::EOPNOTSUPP)
    }

    /// Refuses a table that is not what was asked for.
    pub(crate) fn check(&self) -> Result<(), Error> {
        // SAFETY: The table is live, and every version begins with this field.
        let version = unsafe { (*self.table).version };
        layout::check_version(version, bindings::NVIDIA_P2P_PAGE_TABLE_VERSION)?;
        // SAFETY: The table is live, and its version promises these fields.
        let found = unsafe { ((*self.table).page_size, (*self.table).entries) };
        layout::check_pages(found, (PAGE_SIZE_CODE, self.pages))
    }

    /// A pin may have only one mapping at a time.
    pub(crate) fn map(&self, device: PciDevice) -> Result<DmaMapping, Errno> {
        let addresses = Array::from_fn(self.pages as usize, |_| 0)?;
        let (mut raw, direction) = (ptr::null_mut(), bindings::DMA_BIDIRECTIONAL);
        // SAFETY: The device and the table are live, and `raw` is writable.
        Errno::check(unsafe {
            bindings::nvidia_p2p_dma_map_pages(device.as_device(), self.table, &mut raw, direction)
        })?;
        let mut mapping = DmaMapping {
            // When the DMA API fails, the driver reports success and gives no mapping.
            raw: NonNull::new(raw).ok_or(Errno::EIO)?,
            addresses,
            flaw: None,
        };
        mapping.flaw = mapping.list_pages().err();
        Ok(mapping)
    }

    /// Ends the pin, whose mapping must have ended. It waits for every callback, and never fails.
    pub(crate) fn put(self) -> Result<(), (Self, Errno)> {
        // A table of another layout cannot tell, and a leak is the safer guess.
        let is_readable = self.check().is_ok();
        // SAFETY: The table is live, and outlasts the put. That needs a reference to the `mm`, for
        // which ours stands in if need be. No notifier runs afterwards, so `users` has settled.
        let was_unmapped = unsafe {
            bindings::nvidia_p2p_put_pages(self.table);
            let was_unmapped = !is_readable || (*self.table).mn.users == 0;
            bindings::nvidia_p2p_free_page_table(self.table);
            was_unmapped
        };
        if was_unmapped {
            mem::forget(self.mm);
        }
        Ok(())
    }
}

/// # Invariants
///
/// `raw` is from a successful mapping, and is not yet unmapped.
#[must_use]
pub(crate) struct DmaMapping {
    raw: NonNull<bindings::nvidia_p2p_dma_mapping>,
    addresses: Array<u64>,
    flaw: Option<Error>,
}

// SAFETY: The driver lets any task end a mapping.
unsafe impl Send for DmaMapping {}

impl DmaMapping {
    /// The driver's entries are of any number of pages each.
    fn list_pages(&mut self) -> Result<(), Error> {
        let raw = self.raw.as_ptr();
        // SAFETY: The mapping is live, and every version begins with this field.
        let version = unsafe { (*raw).version };
        layout::check_version(version, bindings::NVIDIA_P2P_DMA_MAPPING_VERSION)?;
        // SAFETY: Its version promises these fields, and both arrays have that many entries.
        let (count, starts, lengths) = unsafe {
            let count = (*raw).entries;
            let starts = slice::from_raw_parts((*raw).hw_address, count as usize);
            (
                count,
                starts,
                slice::from_raw_parts((*raw).hw_len, count as usize),
            )
        };

        let mut places = self.addresses.iter_mut();
        for (&start, &len) in starts.iter().zip(lengths) {
            if u64::from(len) % PAGE_SIZE != 0 {
                return Err(Error::PageCount(count));
            }
            for page in 0..u64::from(len) / PAGE_SIZE {
                let place = places.next().ok_or(Error::PageCount(count))?;
                *place = start.wrapping_add(page.wrapping_mul(PAGE_SIZE));
            }
        }
        places
            .next()
            .map_or(Ok(()), |_| Err(Error::PageCount(count)))
    }

    /// The DMA address of each page.
    pub(crate) fn addresses(&self) -> Result<&[u64], Error> {
        self.flaw.map_or(Ok(&self.addresses), Err)
    }

    pub(crate) fn unmap(self, _pin: &Pin) -> Result<(), Errno> {
        // SAFETY: By the type invariant the mapping is live, and by the contract so is its pin.
        Errno::check(unsafe { bindings::nvidia_p2p_dma_unmap_pages(self.raw.as_ptr()) })
    }
}
