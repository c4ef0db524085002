// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The pins whose free callback may yet come.
//!
//! The callback's data is a token, not a pointer. The driver does not always say whether a put
//! disarmed the callback, and a token that has outlived its pin finds nothing.

use super::entry::{revoke, CallbackEntry, Invalidate};
use crate::bindings;
use crate::gpu::error::Error;
use crate::gpu::nv_p2p::{page_size, Table};
use crate::gpu::observer::Observer;
use crate::gpu::persistent::PersistentPin;
use crate::gpu::range::PageRange;
use crate::runtime::module_ref::ModuleRef;
use crate::runtime::{task, Arc, Box, Errno, LockClass, Mutex, PciDevice, SlotTable};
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
struct Armed<O, I> {
    entry: Arc<CallbackEntry<O, I>>,
    generation: u32,
    _module: ModuleRef,
}

struct Slots<O, I> {
    armed: SlotTable<Armed<O, I>>,
    /// Generation counter, so that a stale token cannot match a reused slot.
    last_generation: u32,
    /// The driver unmaps a revoked pin after its callback, and holds no reference to the device.
    /// This one lasts until a later callback, which the RM lock orders after that unmap.
    last_revoked_device: Option<PciDevice>,
}

impl<O, I> Slots<O, I> {
    fn take(&mut self, token: u64) -> Option<Armed<O, I>> {
        let (generation, index) = ((token >> 32) as u32, token as u32 as usize);
        self.armed
            .get(index)
            .filter(|armed| armed.generation == generation)?;
        self.armed.remove(index)
    }
}

/// There is at most one, and in a build that has it, every pin is made through it.
///
/// # Invariants
///
/// The C side's free handler is [`on_free`], with `slots` as its data.
pub(crate) struct CallbackTable<O: Observer, I: Invalidate> {
    slots: ManuallyDrop<Box<Mutex<Slots<O, I>>>>,
    /// Held across each get, and each put of a callback pin.
    ///
    /// RM finds a pin by the address of its page table. If a put loses the race with the free
    /// callback, and a new pin's table gets the same address first, the put ends the new pin, even
    /// a persistent one. The core never runs two `acquire`s at once, so only such a put contends.
    pub(super) put_lock: Mutex<()>,
    ever_armed: AtomicBool,
}

impl<O: Observer, I: Invalidate> CallbackTable<O, I> {
    /// Fails with `EBUSY` if there is one already.
    pub(crate) fn new() -> Result<Self, Errno> {
        let slots = Slots {
            armed: SlotTable::new(),
            last_generation: 0,
            last_revoked_device: None,
        };
        let slots = Box::new(Mutex::new(slots, LockClass::CallbackTable)?)?;
        let put_lock = Mutex::new((), LockClass::Put)?;
        let data = ptr::from_ref::<Mutex<_>>(&slots).cast();
        // SAFETY: `data` is what `on_free` expects, and `drop` frees it only after the last callback.
        Errno::check(unsafe { bindings::rs_p2p_set_free_handler(Some(on_free::<O, I>), data) })?;
        Ok(Self {
            slots: ManuallyDrop::new(slots),
            put_lock,
            ever_armed: AtomicBool::new(false),
        })
    }

    /// Pins memory of the current process.
    pub(crate) fn pin_persistent(
        &self,
        pages: PageRange,
        observer: O,
    ) -> Result<PersistentPin<O>, Error> {
        let _put_lock = self.put_lock.lock();
        // SAFETY: Each put of a callback pin holds the `put_lock` of the only table.
        unsafe { PersistentPin::get(pages, observer) }
    }

    /// Keeps `entry` and the module until the free callback or [`Self::disarm`]. Returns the token.
    pub(super) fn arm(&self, entry: Arc<CallbackEntry<O, I>>) -> Result<u64, Error> {
        let module = ModuleRef::get().ok_or(Error::Unloading)?;
        self.ever_armed.store(true, Ordering::Relaxed);
        let mut slots = self.slots.lock();
        let generation = slots.last_generation.wrapping_add(1);
        slots.last_generation = generation;
        let armed = Armed {
            entry,
            generation,
            _module: module,
        };
        let index = slots.armed.insert(armed).map_err(|_| Error::NoMemory)?;
        // The index fits its half, as the kernel allocates no table of 2 GiB.
        Ok((u64::from(generation) << 32) | index as u64)
    }

    /// After this the free callback no longer guards the entry, whose table must not be used.
    pub(super) fn disarm(&self, token: u64) {
        let armed = self.slots.lock().take(token);
        drop(armed);
    }
}

impl<O: Observer, I: Invalidate> Drop for CallbackTable<O, I> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the handler is ours to clear.
        unsafe { bindings::rs_p2p_clear_free_handler() };
        // SAFETY: Each callback pin holds this table, so none is left to be put.
        let is_idle = !*self.ever_armed.get_mut() || unsafe { wait_for_callbacks() };
        // The callback of an orphan is still armed, so it keeps its reference to the module.
        if is_idle && self.slots.lock().armed.len() == 0 {
            // SAFETY: No callback is running or can start, and this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.slots) };
        }
    }
}

/// Waits for a free callback that has dropped the module's last reference, and has not yet returned.
/// Returns false if it could not, as from within a callback.
///
/// Callbacks run under the RM lock. So does any get, even this one of address zero, which no process
/// has. RM answers `EINVAL` only once it has the lock.
///
/// # Safety
///
/// No put of a callback pin may be running.
unsafe fn wait_for_callbacks() -> bool {
    loop {
        // SAFETY: The range is one page, and the caller excludes such puts.
        match unsafe { Table::get(0, page_size(), Some(0)) }.err() {
            Some(Errno::ENOMEM) => task::back_off(),
            other => return other == Some(Errno::EINVAL),
        }
    }
}

/// # Safety
///
/// `data` must point to a live `Mutex<Slots<O, I>>`.
unsafe extern "C" fn on_free<O: Observer, I: Invalidate>(data: *const c_void, token: u64) {
    // SAFETY: The pointer is valid by the precondition.
    let slots = unsafe { &*data.cast::<Mutex<Slots<O, I>>>() };
    let Some(armed) = slots.lock().take(token) else {
        return;
    };
    if let Some(device) = revoke(&armed.entry) {
        slots.lock().last_revoked_device = Some(device);
    }
}
