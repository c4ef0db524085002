// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A counted reference to a value behind a kernel mutex.

use super::Box;
use crate::bindings;
use crate::runtime::{Errno, Lock};
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{fence, AtomicUsize, Ordering};

struct Inner<T> {
    /// Cannot overflow, since each reference takes up memory.
    references: AtomicUsize,
    mutex: UnsafeCell<MaybeUninit<bindings::mutex>>,
    value: UnsafeCell<T>,
}

impl<T> Inner<T> {
    fn mutex(&self) -> *mut bindings::mutex {
        self.mutex.get().cast()
    }
}

/// # Invariants
///
/// - The pointer is from [`Box::into_raw`], and this value owns one of its `references`.
/// - `mutex` is initialised, and `value` is touched only under it or by the last reference.
pub(crate) struct Shared<T>(*mut Inner<T>);

// SAFETY: Any task that has a reference may use the value or drop it, but only one at a time.
unsafe impl<T: Send> Send for Shared<T> {}
// SAFETY: As above.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub(crate) fn new(value: T, lock: Lock) -> Result<Self, Errno> {
        let inner = Box::new(Inner {
            references: AtomicUsize::new(1),
            mutex: UnsafeCell::new(MaybeUninit::uninit()),
            value: UnsafeCell::new(value),
        })?;
        // SAFETY: The mutex is unused so far, and on the heap, where it will not move.
        unsafe { bindings::rs_mutex_init(inner.mutex(), lock as u8) };
        Ok(Self(Box::into_raw(inner)))
    }

    pub(crate) fn lock(&self) -> impl DerefMut<Target = T> + '_ {
        // SAFETY: By the type invariants, the mutex is initialised.
        unsafe { bindings::rs_mutex_lock(self.inner().mutex()) };
        Guard {
            inner: self.inner(),
            _stays_with_its_task: PhantomData,
        }
    }

    fn inner(&self) -> &Inner<T> {
        // SAFETY: By the type invariants, our reference keeps it allocated.
        unsafe { &*self.0 }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.inner().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.inner().references.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            // SAFETY: This was the last reference, and the fence orders all others' use before it.
            drop(unsafe { Box::from_raw(self.0) });
        }
    }
}

/// # Invariants
///
/// The current task holds the mutex.
struct Guard<'a, T> {
    inner: &'a Inner<T>,
    _stays_with_its_task: PhantomData<*mut ()>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the type invariant, the mutex is held.
        unsafe { &*self.inner.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the type invariant, the mutex is held.
        unsafe { &mut *self.inner.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the mutex is held, and by this task.
        unsafe { bindings::mutex_unlock(self.inner.mutex()) };
    }
}
