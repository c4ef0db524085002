// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `RLIMIT_MEMLOCK`, on the account that the RDMA core uses for host memory.

use crate::runtime::memlock;
use crate::runtime::mm::Mm;
use crate::stats::Cause;

/// Pages in the `pinned_vm` of the process that asked for them, until this is dropped.
pub(super) struct Charge {
    mm: Mm,
    pages: i64,
}

impl Charge {
    pub(super) fn new(pages: u64) -> Result<Self, Cause> {
        let pages = i64::try_from(pages).map_err(|_| Cause::RangeTooLong)?;
        if !memlock::is_allowed() {
            return Err(Cause::MemlockZero);
        }
        let mm = Mm::current().ok_or(Cause::NotGpuMemory)?;
        // Adding before looking keeps two threads from each taking the last of the allowance.
        let total = memlock::add_pinned(&mm, pages);
        let charge = Self { mm, pages };
        memlock::allows(total)
            .then_some(charge)
            .ok_or(Cause::MemlockExceeded)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        memlock::add_pinned(&self.mm, self.pages.wrapping_neg());
    }
}
