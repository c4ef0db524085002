// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Scatterlists of memory that has DMA addresses, but no `struct page`.

use super::errno::Errno;
use crate::bindings;
use core::ptr::NonNull;

/// Bytes that follow one another on the bus.
#[derive(Clone, Copy, Default)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) len: u32,
}

/// # Invariants
///
/// `first` is from `rs_sg_alloc(count)`, and this value owns the entries. `count` fits an `int`.
pub(crate) struct Scatterlist {
    first: NonNull<bindings::scatterlist>,
    count: u32,
}

// SAFETY: The entries are plain memory, which any task may free.
unsafe impl Send for Scatterlist {}

impl Scatterlist {
    pub(crate) fn new(segments: impl ExactSizeIterator<Item = Segment>) -> Result<Self, Errno> {
        let count = i32::try_from(segments.len()).map_err(|_| Errno::ENOMEM)? as u32;
        // SAFETY: The function has no precondition but that it may sleep.
        let first = NonNull::new(unsafe { bindings::rs_sg_alloc(count) }).ok_or(Errno::ENOMEM)?;
        let mut entry = first.as_ptr();
        for Segment { address, len } in segments.take(count as usize) {
            // SAFETY: The loop runs at most `count` times, so `entry` is one of the entries.
            entry = unsafe { bindings::rs_sg_set_dma(entry, address, len) };
        }
        Ok(Self { first, count })
    }

    /// The first entry, and the number of entries.
    pub(crate) fn as_raw(&self) -> (*mut bindings::scatterlist, u32) {
        (self.first.as_ptr(), self.count)
    }
}

impl Drop for Scatterlist {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the entries are allocated and are ours to free.
        unsafe { bindings::rs_sg_free(self.first.as_ptr(), self.count) };
    }
}
