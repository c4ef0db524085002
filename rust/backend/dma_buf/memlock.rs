// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `RLIMIT_MEMLOCK`, on the account that the RDMA core uses for host memory.

use crate::bindings::{self, mm_struct};
use crate::region::Cause;
use core::ffi::c_int;
use core::ptr::NonNull;

/// Pages on the account of the process that asked for them, until this is dropped.
///
/// # Invariants
///
/// This value owns one `mmgrab` of `mm`, and has added `pages` to its `pinned_vm`.
pub(super) struct Charge {
    mm: NonNull<mm_struct>,
    pages: i64,
}

// SAFETY: The account is atomic, and any task may drop the reference.
unsafe impl Send for Charge {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Charge {}

impl Charge {
    pub(super) fn new(pages: u64) -> Result<Self, Cause> {
        let pages = i64::try_from(pages).map_err(|_| Cause::RangeTooLong)?;
        // SAFETY: This only reads the current task.
        if !unsafe { bindings::can_do_mlock() } {
            return Err(Cause::MemlockZero);
        }
        // SAFETY: This only takes a reference to the current task's memory, if it has any.
        let mm = NonNull::new(unsafe { bindings::rs_mmgrab_current() });
        let mm = mm.ok_or(Cause::NotGpuMemory)?;
        // Adding before looking keeps two threads from each taking the last of the allowance.
        // SAFETY: The reference keeps `mm` allocated.
        let total = unsafe { bindings::rs_pinned_vm_add(mm.as_ptr(), pages) };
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
        // SAFETY: By the type invariant, both the pages and the reference are ours to give back.
        unsafe {
            bindings::rs_pinned_vm_add(self.mm.as_ptr(), self.pages.wrapping_neg());
            bindings::rs_mmdrop(self.mm.as_ptr());
        }
    }
}
