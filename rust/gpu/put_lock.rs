// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps each put of a callback pin apart from this module's gets.
//!
//! RM finds a pin by the address of its page table. If a put loses the race with the free callback,
//! and a new pin's table gets the same address first, the put ends the new pin, even another
//! process's. Gets do not exclude each other. The lock does not cover the GPU driver's other clients.

use crate::bindings;
use core::marker::PhantomData;

/// # Invariants
///
/// The current task holds the lock, for writing if `is_put`.
pub(super) struct PutLock {
    is_put: bool,
    _stays_in_its_task: PhantomData<*mut ()>,
}

impl PutLock {
    pub(super) fn for_get() -> Self {
        Self::new(false)
    }

    #[cfg(rs_backend = "peer_memory")]
    pub(super) fn for_put() -> Self {
        Self::new(true)
    }

    fn new(is_put: bool) -> Self {
        // SAFETY: The function has no precondition but that it may sleep.
        unsafe { bindings::rs_put_lock(is_put) };
        Self {
            is_put,
            _stays_in_its_task: PhantomData,
        }
    }
}

impl Drop for PutLock {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this task holds the lock in that way.
        unsafe { bindings::rs_put_unlock(self.is_put) };
    }
}
