// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A value behind a kernel mutex.

use crate::bindings;
use crate::runtime::errno::Errno;
use crate::runtime::lock_class::LockClass;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// The C side allocates the `struct mutex`, whose size depends on the kernel's configuration.
///
/// # Invariants
///
/// `raw` is from `rs_mutex_new`, and this value owns it. `value` is used only under it.
pub(crate) struct Mutex<T> {
    raw: NonNull<bindings::mutex>,
    value: UnsafeCell<T>,
}

// SAFETY: Any task may lock or free a mutex.
unsafe impl<T: Send> Send for Mutex<T> {}
// SAFETY: The mutex lets only one task at a time use the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub(crate) fn new(value: T, class: LockClass) -> Result<Self, Errno> {
        // SAFETY: The function has no precondition but that it may sleep.
        let raw = unsafe { bindings::rs_mutex_new(class as u8) };
        Ok(Self {
            raw: NonNull::new(raw).ok_or(Errno::ENOMEM)?,
            value: UnsafeCell::new(value),
        })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        // SAFETY: By the type invariant, the mutex is initialised.
        unsafe { bindings::rs_mutex_lock(self.raw.as_ptr()) };
        // INVARIANT: The mutex has just been locked.
        MutexGuard(self, PhantomData)
    }
}

impl<T> Drop for Mutex<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the mutex is ours, and no guard borrows it any more.
        unsafe { bindings::rs_kvfree(self.raw.as_ptr().cast()) };
    }
}

/// # Invariants
///
/// The current task holds the mutex. The raw pointer keeps the guard from being sent to another.
#[must_use = "the mutex is unlocked as soon as the guard is dropped"]
pub(crate) struct MutexGuard<'a, T>(&'a Mutex<T>, PhantomData<*mut ()>);

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the type invariant, the mutex is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the type invariant, the mutex is held.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, this task holds the mutex.
        unsafe { bindings::rs_mutex_unlock(self.0.raw.as_ptr()) };
    }
}
