// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Callback pins, which every driver has.

use super::{Table, PAGE_SIZE};
use crate::bindings;
use crate::runtime::{self, Errno};
use core::ffi::c_void;
use core::ptr;

/// Hears that the memory under a callback pin is being freed.
pub(crate) trait OnFree {
    /// Runs in any task, under the driver's lock, and may sleep. When it returns, the driver frees
    /// the pin, its mapping and the memory.
    fn on_free(token: u64);
}

/// An [`OnFree`], in the form that the driver takes.
#[derive(Clone, Copy)]
pub(crate) struct FreeCallback(extern "C" fn(*mut c_void));

impl FreeCallback {
    pub(crate) fn of<T: OnFree>() -> Self {
        extern "C" fn trampoline<T: OnFree>(data: *mut c_void) {
            T::on_free(data as u64);
        }
        Self(trampoline::<T>)
    }
}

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
