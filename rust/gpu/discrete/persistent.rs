// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Persistent pins, on drivers that have them.

use crate::bindings;
use crate::gpu::{PinKind, Table};
use crate::runtime::Errno;
use core::ptr;

pub(crate) const PIN_KINDS: &[PinKind] = &[PinKind::Persistent, PinKind::Callback];

#[inline(always)]
pub(super) fn get(start: u64, len: u64) -> Result<Table, Errno> {
    let mut table = ptr::null_mut();
    // SAFETY: `table` is writable, and the driver checks the range. After a failure `table` may
    // dangle, and is not used.
    let status = unsafe { bindings::nvidia_p2p_get_pages_persistent(start, len, &mut table, 0) };
    Errno::check(status).map(|()| table)
}

/// # Safety
///
/// `table` must be a live persistent pin of `start`.
pub(super) unsafe fn put(start: u64, table: Table) -> Result<(), Errno> {
    // SAFETY: That is all that the driver asks.
    Errno::check(unsafe { bindings::nvidia_p2p_put_pages_persistent(start, table, 0) })
}
