// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the current process may pin, and what it has pinned.

use super::mm::{self, Mm};
use crate::bindings;

/// Whether the current process may lock any memory at all.
pub(crate) fn is_allowed() -> bool {
    // SAFETY: The function only reads the current task.
    unsafe { bindings::rs_can_do_mlock() }
}

/// Whether the current process may have `pages` host pages pinned.
pub(crate) fn allows(pages: u64) -> bool {
    // SAFETY: The functions only read the current task.
    unsafe {
        pages <= bindings::rs_memlock_limit().wrapping_shr(mm::page_shift())
            || bindings::rs_has_ipc_lock()
    }
}

/// Adds to the `pinned_vm` of `mm`, and returns the new total.
pub(crate) fn add_pinned(mm: &Mm, pages: i64) -> u64 {
    // SAFETY: By the invariant of `Mm`, the `mm_struct` is allocated.
    unsafe { bindings::rs_pinned_vm_add(mm.as_raw(), pages) as u64 }
}
