// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps each put of a callback pin apart from this module's gets.
//!
//! RM finds a pin by the address of its page table. If a put loses the race with the free callback,
//! and a new pin's table gets the same address first, the put ends the new pin, even another
//! process's. Gets do not exclude each other. The lock does not cover the GPU driver's other
//! clients.

use crate::bindings;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicU32, Ordering};

/// From this size a get is long.
const MIN_LONG_BYTES: u64 = 256 << 20;

/// How many long gets hold the lock or wait for it. It is only a hint to the puts.
static LONG_GETS: AtomicU32 = AtomicU32::new(0);

/// # Invariants
///
/// The current task holds the lock, for writing if `is_put`.
pub(super) struct PutLock {
    is_put: bool,
    is_long: bool,
    _stays_in_its_task: PhantomData<*mut ()>,
}

impl PutLock {
    pub(super) fn for_get(len: u64) -> Self {
        Self::new(false, len >= MIN_LONG_BYTES)
    }

    /// A put in the lock's queue holds up every later get, so it stays out while a long get runs.
    /// After about a second it queues anyway, or else a stream of such gets could starve it.
    #[cfg(rs_backend = "peer_memory")]
    pub(super) fn for_put() -> Self {
        for _ in (0..50).take_while(|_| LONG_GETS.load(Ordering::Relaxed) > 0) {
            crate::runtime::task::back_off();
        }
        Self::new(true, false)
    }

    fn new(is_put: bool, is_long: bool) -> Self {
        if is_long {
            LONG_GETS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: The function has no precondition but that it may sleep.
        unsafe { bindings::rs_put_lock(is_put) };
        Self {
            is_put,
            is_long,
            _stays_in_its_task: PhantomData,
        }
    }
}

impl Drop for PutLock {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this task holds the lock in that way.
        unsafe { bindings::rs_put_unlock(self.is_put) };
        if self.is_long {
            LONG_GETS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
