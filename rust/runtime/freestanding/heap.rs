// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Values and slices on the kernel's heap.

use crate::bindings;
use crate::runtime::Errno;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

/// Returns uninitialised memory for `count` values, to be freed by `kvfree`.
fn allocate<T>(count: usize) -> Result<NonNull<T>, Errno> {
    // The kernel promises no greater alignment, and gives no real address for zero bytes.
    const { assert!(align_of::<T>() <= align_of::<u64>() && size_of::<T>() != 0) };
    // SAFETY: This has no precondition but that it may sleep. It fails if the size overflows.
    NonNull::new(unsafe { bindings::rs_kvmalloc_array(count, size_of::<T>()) }.cast())
        .ok_or(Errno::ENOMEM)
}

/// # Invariants
///
/// The pointer is from [`allocate`], and this value owns the initialised `T` there.
pub(crate) struct Box<T>(NonNull<T>);

// SAFETY: A box is as good as the `T` that it owns.
unsafe impl<T: Send> Send for Box<T> {}
// SAFETY: As above.
unsafe impl<T: Sync> Sync for Box<T> {}

impl<T> Box<T> {
    pub(crate) fn new(value: T) -> Result<Self, Errno> {
        Self::new_with(|| value)
    }

    /// Allocates first, so that the value can be made in its place.
    pub(crate) fn new_with(make: impl FnOnce() -> T) -> Result<Self, Errno> {
        let place = allocate::<T>(1)?;
        let value = make();
        // SAFETY: The memory is new, and fits a `T`.
        unsafe { place.write(value) };
        Ok(Self(place))
    }

    pub(crate) fn into_raw(this: Self) -> *mut T {
        ManuallyDrop::new(this).0.as_ptr()
    }

    /// # Safety
    ///
    /// `raw` must be from [`Box::into_raw`], and must not be used again.
    pub(crate) unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: It was a box's pointer, so it is not null.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }
}

impl<T> Deref for Box<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the type invariant, there is a `T` there, which is ours.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Box<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the type invariant, there is a `T` there, which is ours.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Box<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the value and its memory are ours.
        unsafe {
            self.0.drop_in_place();
            bindings::kvfree(self.0.as_ptr().cast());
        }
    }
}

/// # Invariants
///
/// This value owns the initialised slice, whose memory is from [`allocate`] unless it is empty.
pub(crate) struct Array<T>(NonNull<[T]>);

// SAFETY: An array is as good as the values that it owns.
unsafe impl<T: Send> Send for Array<T> {}
// SAFETY: As above.
unsafe impl<T: Sync> Sync for Array<T> {}

impl<T> Array<T> {
    pub(crate) fn empty() -> Self {
        Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0))
    }

    /// Calls `element` with each index, and not at all if there is no memory.
    pub(crate) fn from_fn(len: usize, mut element: impl FnMut(usize) -> T) -> Result<Self, Errno> {
        if len == 0 {
            return Ok(Self::empty());
        }
        let first = allocate::<T>(len)?;
        for index in 0..len {
            let value = element(index);
            // SAFETY: The memory is new, and fits `len` values.
            unsafe { first.add(index).write(value) };
        }
        Ok(Self(NonNull::slice_from_raw_parts(first, len)))
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: By the type invariant, the slice is initialised and is ours.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: By the type invariant, the slice is initialised and is ours.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Array<T> {
    fn drop(&mut self) {
        if !self.is_empty() {
            // SAFETY: By the type invariant, the values and their memory are ours.
            unsafe {
                ptr::drop_in_place(self.0.as_ptr());
                bindings::kvfree(self.0.as_ptr().cast());
            }
        }
    }
}
