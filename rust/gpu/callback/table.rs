// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The pins whose free callback may yet come.
//!
//! The callback's data is a token, not a pointer. The driver does not always say whether a put
//! disarmed the callback, and a token that has outlived its pin finds nothing.

use super::entry::{revoke, CallbackEntry};
use crate::bindings;
use crate::gpu::nv_p2p::{page_size, RawTable, LAST_PAGE};
use crate::runtime::module_ref::ModuleRef;
use crate::runtime::{task, Arc, Box, Errno, IdTable, LockClass, Mutex};
use crate::stats::Cause;
use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, Ordering};
use core::{mem::ManuallyDrop, ptr};

/// Driver 470 has none.
pub(crate) fn has_persistent_pins() -> bool {
    // SAFETY: The static is `const` in C.
    unsafe { bindings::rs_p2p_has_persistent_pins }
}

/// Jetson has none.
pub(crate) fn has_callback_pins() -> bool {
    // SAFETY: The static is `const` in C.
    unsafe { bindings::rs_p2p_has_callback_pins }
}

/// What an armed free callback needs: its entry, and the module's code.
struct Armed {
    entry: Arc<CallbackEntry>,
    _module: ModuleRef,
}

/// A token is an id here. No id is used twice, so a stale token matches no later pin.
type Slots = IdTable<Armed>;

/// There is at most one.
///
/// # Invariants
///
/// The C side's free handler is [`on_free`], with `slots` as its data.
pub(in crate::gpu) struct CallbackTable {
    slots: ManuallyDrop<Box<Mutex<Slots>>>,
    ever_armed: AtomicBool,
}

impl CallbackTable {
    /// Fails with `EBUSY` if there is one already.
    pub(in crate::gpu) fn new() -> Result<Self, Errno> {
        let slots = Box::new(Mutex::new(Slots::new(), LockClass::CallbackTable)?)?;
        let data = ptr::from_ref::<Mutex<_>>(&slots).cast();
        // SAFETY: `data` is what `on_free` expects, and `drop` frees it only after the last
        // callback.
        Errno::check(unsafe { bindings::rs_p2p_set_free_handler(Some(on_free), data) })?;
        Ok(Self {
            slots: ManuallyDrop::new(slots),
            ever_armed: AtomicBool::new(false),
        })
    }

    /// Keeps `entry` and the module until the free callback or [`Self::disarm`]. Returns the token.
    pub(super) fn arm(&self, entry: Arc<CallbackEntry>) -> Result<u64, Cause> {
        let module = ModuleRef::get().ok_or(Cause::Unloading)?;
        self.ever_armed.store(true, Ordering::Relaxed);
        let armed = Armed {
            entry,
            _module: module,
        };
        let token = self.slots.lock().insert(armed);
        token.map_err(|_| Cause::NoMemory)
    }

    /// After this the free callback no longer guards the entry, whose table must not be used.
    pub(super) fn disarm(&self, token: u64) {
        let armed = self.slots.lock().remove(token);
        drop(armed);
    }
}

impl Drop for CallbackTable {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the handler is ours to clear.
        unsafe { bindings::rs_p2p_clear_free_handler() };
        // SAFETY: Each callback pin holds this table, so none is left to be put.
        let is_idle = !*self.ever_armed.get_mut() || unsafe { wait_for_callbacks() };
        // The callback of an orphan is still armed, so it keeps its reference to the module.
        if is_idle && self.slots.lock().len() == 0 {
            // SAFETY: No callback is running or can start, and this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.slots) };
        }
    }
}

/// Waits for a free callback that has dropped the module's last reference, and has not yet
/// returned. Returns false if it could not, as from within a callback.
///
/// Callbacks run under the RM lock. So does any get, even this one of a page that no process
/// has. RM answers `EINVAL` only once it has the lock.
///
/// # Safety
///
/// This module must not be putting a callback pin.
unsafe fn wait_for_callbacks() -> bool {
    loop {
        // SAFETY: The range is one page, and the caller excludes such puts.
        match unsafe { RawTable::get(LAST_PAGE, page_size(), Some(0)) }.err() {
            Some(Errno::ENOMEM) => task::back_off(),
            other => return other == Some(Errno::EINVAL),
        }
    }
}

/// # Safety
///
/// `data` must point to a live `Mutex<Slots>`.
unsafe extern "C" fn on_free(data: *const c_void, token: u64) {
    // SAFETY: The pointer is valid by the precondition.
    let slots = unsafe { &*data.cast::<Mutex<Slots>>() };
    let Some(armed) = slots.lock().remove(token) else {
        return;
    };
    revoke(&armed.entry);
}
