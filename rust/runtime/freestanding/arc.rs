// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counted references.

use super::heap::Box;
use crate::runtime::errno::Errno;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{fence, AtomicUsize, Ordering};

struct Inner<T> {
    /// Counting to 2^64 would take centuries, so this cannot overflow.
    references: AtomicUsize,
    value: T,
}

/// # Invariants
///
/// The pointer is from [`Box::into_raw`], and this value owns one of its `references`.
pub(crate) struct Arc<T>(NonNull<Inner<T>>);

// SAFETY: Any task that has a reference may use the value, and may be the one to drop it.
unsafe impl<T: Send + Sync> Send for Arc<T> {}
// SAFETY: A shared `Arc` can be cloned, so the bounds are the same.
unsafe impl<T: Send + Sync> Sync for Arc<T> {}

impl<T> Arc<T> {
    pub(crate) fn new(value: T) -> Result<Self, Errno> {
        let references = AtomicUsize::new(1);
        let inner = Box::into_raw(Box::new(Inner { references, value })?);
        NonNull::new(inner).map(Self).ok_or(Errno::ENOMEM)
    }

    fn inner(&self) -> &Inner<T> {
        // SAFETY: By the type invariant, our reference keeps the value allocated.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner().value
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        self.inner().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl<T> Drop for Arc<T> {
    fn drop(&mut self) {
        if self.inner().references.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            // SAFETY: This was the last reference, and the fence orders all others' use before it.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}
