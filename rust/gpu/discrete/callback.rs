// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Callback pins, which every driver has.

use super::PAGE_SIZE;
use crate::bindings;
use crate::gpu::{FreeCallback, Table};
use crate::runtime::{self, Errno};
use core::ffi::c_void;
use core::ptr;

pub(super) fn get(start: u64, len: u64, on_free: FreeCallback, token: u64) -> Result<Table, Errno> {
    let (mut table, data) = (ptr::null_mut(), token as *mut c_void);
    // SAFETY: `table` is writable, the driver checks the range, and nobody follows `data`. After a
    // failure `table` may dangle, and is not used.
    let status = unsafe {
        bindings::nvidia_p2p_get_pages(0, 0, start, len, &mut table, Some(on_free.0), data)
    };
    Errno::check(status).map(|()| table)
}

/// Also succeeds if the driver finds no such pin of the current process.
pub(super) fn put(start: u64, table: Table) -> Result<(), Errno> {
    // SAFETY: The driver uses the pointer only as a key, unless it finds a live pin under it.
    // conftest refuses the drivers that read it first: see `probes/safe_put.c`.
    Errno::check(unsafe { bindings::nvidia_p2p_put_pages(0, 0, start, table) })
}

/// Returns once every free callback that had begun has returned.
///
/// They run under the driver's lock. So does any get, even one of address zero, which is bound to
/// fail. Only a lack of memory can stop it short of the lock.
pub(crate) fn wait_for_callbacks(on_free: FreeCallback) {
    while get(0, PAGE_SIZE, on_free, 0) == Err(Errno::ENOMEM) {
        runtime::back_off();
    }
}
