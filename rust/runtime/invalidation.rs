// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The peer-memory core's call that takes an MR away from its NIC.

use super::chosen::{Arc, Mutex};
use super::errno::Errno;
use super::lock_class::LockClass;
use super::task::thread_id;
use crate::bindings;
use core::sync::atomic::{AtomicI32, Ordering};

/// Keeps invalidations apart from `release`, and from the revocable client's unregistration.
///
/// # Invariants
///
/// `is_enabled` is true only while the revocable client is registered.
pub(crate) struct Invalidations {
    /// Held across each invalidation.
    is_enabled: Mutex<bool>,
    /// The thread that is in an invalidation, or zero.
    thread: AtomicI32,
}

impl Invalidations {
    pub(crate) fn new() -> Result<Arc<Self>, Errno> {
        Arc::new(Self {
            is_enabled: Mutex::new(false, LockClass::Invalidation)?,
            thread: AtomicI32::new(0),
        })
    }

    /// # Safety
    ///
    /// The revocable client must stay registered until [`Self::disable`] has returned. Its
    /// `release` must call [`Self::wait`].
    pub(crate) unsafe fn enable(&self) {
        *self.is_enabled.lock() = true;
    }

    pub(crate) fn disable(&self) {
        *self.is_enabled.lock() = false;
    }

    /// Waits for an invalidation in another thread. After `release`, the core clears a pointer that
    /// a running invalidation still reads. OFED 4.9 calls `release` from within the invalidation.
    pub(crate) fn wait(&self) {
        if self.thread.load(Ordering::Relaxed) != thread_id() {
            drop(self.is_enabled.lock());
        }
    }
}

/// Has the core take one MR from the NIC, so that its rkey stops working.
#[derive(Clone)]
pub(crate) struct Invalidator {
    pub(crate) invalidations: Arc<Invalidations>,
    /// The core's id for the MR. The core ignores one that it does not know.
    pub(crate) core_context: u64,
}

impl Invalidator {
    /// Returns when the NIC can no longer reach the memory. The core may call `dma_unmap`,
    /// `put_pages` and `release` meanwhile.
    pub(crate) fn invalidate(self) {
        let is_enabled = self.invalidations.is_enabled.lock();
        if *is_enabled {
            let thread = &self.invalidations.thread;
            thread.store(thread_id(), Ordering::Relaxed);
            // SAFETY: While we hold the lock, the client stays registered and no `release` in
            // another thread returns. The core ignores an MR whose `release` has begun.
            unsafe { bindings::rs_peer_invalidate(self.core_context) };
            thread.store(0, Ordering::Relaxed);
        }
    }
}
