// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A process's address space.

use crate::bindings::{self, mm_struct};
use core::ptr::NonNull;

/// The host's page size is 2 to this power.
pub(crate) fn page_shift() -> u32 {
    // SAFETY: The static is `const` in C.
    unsafe { bindings::rs_page_shift }
}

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
        // SAFETY: The function takes a reference to the current task's `mm`, if it has one.
        NonNull::new(unsafe { bindings::rs_mmgrab_current() }).map(Self)
    }

    pub(super) fn as_raw(&self) -> *mut mm_struct {
        self.0.as_ptr()
    }
}

impl Drop for Mm {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, there is a reference to give back.
        unsafe { bindings::rs_mmdrop(self.as_raw()) };
    }
}
