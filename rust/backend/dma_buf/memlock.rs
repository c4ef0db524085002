// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `RLIMIT_MEMLOCK`, on the account that the RDMA core uses for host memory.

use crate::bindings;
use crate::region::Cause;
use crate::runtime::Mm;
use core::ffi::c_int;

/// Pages on the account of the process that asked for them, until this is dropped.
pub(super) struct Charge {
    mm: Mm,
    pages: i64,
}

impl Charge {
    pub(super) fn new(pages: u64) -> Result<Self, Cause> {
        let pages = i64::try_from(pages).map_err(|_| Cause::RangeTooLong)?;
        // SAFETY: This only reads the current task.
        if !unsafe { bindings::can_do_mlock() } {
            return Err(Cause::MemlockZero);
        }
        let mm = Mm::current().ok_or(Cause::NotGpuMemory)?;
        // Adding before looking keeps two threads from each taking the last of the allowance.
        let total = mm.add_pinned(pages);
        let charge = Self { mm, pages };

        // SAFETY: These only read the current task, and the capability is a valid one.
        let allowed = unsafe {
            total as u64 <= bindings::rs_memlock_limit() / bindings::rs_page_size
                || bindings::capable(bindings::CAP_IPC_LOCK as c_int)
        };
        allowed.then_some(charge).ok_or(Cause::MemlockExceeded)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.mm.add_pinned(self.pages.wrapping_neg());
    }
}
