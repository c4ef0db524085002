// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Values and slices on the kernel's heap.

use crate::bindings;
use crate::runtime::errno::Errno;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// Returns uninitialised memory for `count` values, to be freed by `rs_kvfree`.
fn allocate<T>(count: usize, is_charged: bool) -> Result<NonNull<T>, Errno> {
    // The kernel promises no greater alignment, and gives no real address for zero bytes.
    const { assert!(align_of::<T>() <= align_of::<u64>() && size_of::<T>() != 0) };
    // SAFETY: The function has no precondition but that it may sleep. It fails if the size
    // overflows.
    let block =
        unsafe { bindings::rs_kvmalloc_array(count as u64, size_of::<T>() as u64, is_charged) };
    NonNull::new(block.cast()).ok_or(Errno::ENOMEM)
}

/// # Invariants
///
/// This value owns the initialised `T`, whose memory is from [`allocate`] unless its size is zero.
pub(crate) struct Box<T: ?Sized>(NonNull<T>);

pub(crate) type Array<T> = Box<[T]>;

// SAFETY: A box owns its `T`, and any task may free the memory.
unsafe impl<T: ?Sized + Send> Send for Box<T> {}
// SAFETY: A shared box gives only a shared `T`.
unsafe impl<T: ?Sized + Sync> Sync for Box<T> {}

impl<T> Box<T> {
    pub(crate) fn new(value: T) -> Result<Self, Errno> {
        let place = allocate::<T>(1, true)?;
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
        // SAFETY: By the precondition `raw` was a box's pointer, so it is not null.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }
}

impl<T: ?Sized> Deref for Box<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the type invariant, there is a `T` there, which is ours.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for Box<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the type invariant, there is a `T` there, which is ours.
        unsafe { self.0.as_mut() }
    }
}

impl<T: ?Sized> Drop for Box<T> {
    fn drop(&mut self) {
        let is_allocated = size_of_val::<T>(self) != 0;
        // SAFETY: By the type invariant, the value and its memory are ours.
        unsafe {
            self.0.drop_in_place();
            if is_allocated {
                bindings::rs_kvfree(self.0.as_ptr().cast());
            }
        }
    }
}

impl<T> Array<T> {
    pub(crate) fn empty() -> Self {
        Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0))
    }

    /// Calls `element` with each index, and not at all if there is no memory.
    pub(crate) fn from_fn(len: usize, element: impl FnMut(usize) -> T) -> Result<Self, Errno> {
        Self::new_with(len, true, element)
    }

    /// The same, charged to no cgroup.
    pub(crate) fn uncharged(len: usize, element: impl FnMut(usize) -> T) -> Result<Self, Errno> {
        Self::new_with(len, false, element)
    }

    fn new_with(
        len: usize,
        is_charged: bool,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Self, Errno> {
        if len == 0 {
            return Ok(Self::empty());
        }
        let first = allocate::<T>(len, is_charged)?;
        for index in 0..len {
            let value = element(index);
            // SAFETY: The memory is new, and fits `len` values.
            unsafe { first.add(index).write(value) };
        }
        Ok(Self(NonNull::slice_from_raw_parts(first, len)))
    }
}
