// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A process's address space.

use crate::bindings::{self, mm_struct};
use core::ptr::NonNull;

/// Keeps an `mm_struct` allocated, though not what is mapped in it.
///
/// # Invariants
///
/// Each value owns one `mmgrab`.
pub(crate) struct Mm(NonNull<mm_struct>);

// SAFETY: Any task may drop the reference.
unsafe impl Send for Mm {}
// SAFETY: A shared reference leads only to an atomic counter.
unsafe impl Sync for Mm {}

impl Mm {
    /// A kernel thread has none.
    pub(crate) fn current() -> Option<Self> {
        // SAFETY: This only takes a reference to the current task's, if it has any.
        NonNull::new(unsafe { bindings::rs_mmgrab_current() }).map(Self)
    }

    /// Adds to the pages that count as pinned, and returns their new number.
    #[cfg(rs_backend = "dma_buf")]
    pub(crate) fn add_pinned(&self, pages: i64) -> i64 {
        // SAFETY: By the type invariant, it is allocated.
        unsafe { bindings::rs_pinned_vm_add(self.0.as_ptr(), pages) }
    }
}

impl Drop for Mm {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, there is a reference to give back.
        unsafe { bindings::rs_mmdrop(self.0.as_ptr()) };
    }
}
