// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Persistent pins: the driver never takes one back, and any task may put it.

use super::layout::{self, Error, PAGE_SIZE};
use crate::bindings;
use crate::runtime::{self, Errno};
use core::mem::ManuallyDrop;
use core::ptr;

pub(crate) const PIN_KIND: &str = "persistent";

const RETRY_MILLISECONDS: u32 = 20;

/// The driver's record of a pin.
///
/// # Invariants
///
/// `raw` is the result of a successful persistent get of `pages` pages at `start`, not yet put.
pub(super) struct PageTable {
    raw: *mut bindings::nvidia_p2p_page_table,
    start: u64,
    pages: u64,
}

// SAFETY: A persistent pin is tied to no task.
unsafe impl Send for PageTable {}

impl PageTable {
    pub(super) fn get(start: u64, len: u64) -> Result<Self, Error> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is writable, and the driver checks the range. After a failure `raw` may
        // dangle, and is not used.
        let status = unsafe { bindings::nvidia_p2p_get_pages_persistent(start, len, &mut raw, 0) };
        Errno::check(status).map_err(Error::Driver)?;
        // INVARIANT: The get succeeded.
        let table = Self {
            raw,
            start,
            pages: len / PAGE_SIZE,
        };

        // SAFETY: The table is live, and every version of it begins with this field.
        let version = unsafe { (*raw).version };
        layout::check_version(version, bindings::NVIDIA_P2P_PAGE_TABLE_VERSION)?;
        // SAFETY: The table is live, and its version promises these fields.
        let (size_code, count) = unsafe { ((*raw).page_size, (*raw).entries) };
        layout::check_pages(size_code, count, table.pages)?;
        Ok(table)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::nvidia_p2p_page_table {
        self.raw
    }

    pub(super) fn pages(&self) -> u64 {
        self.pages
    }

    pub(super) fn put(self) -> Result<(), Errno> {
        // SAFETY: `self` is consumed, and its destructor does not run.
        unsafe { ManuallyDrop::new(self).put_raw() }
    }

    /// A put that fails leaves the pin alive. `ENOMEM` comes, all but always, before the driver has
    /// done anything, so that put is repeated. With any other error the driver has dropped the
    /// pin's reference to the GPU, and a second put would drop somebody else's.
    ///
    /// # Safety
    ///
    /// `self` must not be used or dropped afterwards.
    unsafe fn put_raw(&mut self) -> Result<(), Errno> {
        loop {
            // SAFETY: By the type invariant, the table is a live persistent pin of `start`.
            let status =
                unsafe { bindings::nvidia_p2p_put_pages_persistent(self.start, self.raw, 0) };
            match Errno::check(status) {
                Err(Errno::ENOMEM) => runtime::sleep(RETRY_MILLISECONDS),
                result => return result,
            }
        }
    }
}

impl Drop for PageTable {
    fn drop(&mut self) {
        // SAFETY: This is the last use of `self`.
        let _ = unsafe { self.put_raw() };
    }
}
