// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Scatterlists of memory that has DMA addresses, but no `struct page`.

use super::Errno;
use crate::bindings;
use core::mem::MaybeUninit;
use core::ptr;

/// # Invariants
///
/// The header is one that `sg_alloc_table` filled in, and this value owns its entries.
#[repr(transparent)]
pub(crate) struct SgTable(bindings::sg_table);

// SAFETY: The entries are plain memory, which any task may free.
unsafe impl Send for SgTable {}

impl SgTable {
    /// Makes one entry of each DMA address and length.
    #[inline(never)] // so that a single segment does not pay for the loop
    pub(crate) fn new(segments: impl ExactSizeIterator<Item = (u64, u32)>) -> Result<Self, Errno> {
        // The count also has to fit the `int` in which it is handed on.
        let count = i32::try_from(segments.len()).map_err(|_| Errno::ENOMEM)?;
        let mut header = bindings::sg_table {
            sgl: ptr::null_mut(),
            nents: 0,
            orig_nents: 0,
        };
        // SAFETY: `header` is writable. After a failure it owns nothing, whatever it says.
        Errno::check(unsafe { bindings::rs_sg_alloc_table(&mut header, count.unsigned_abs()) })?;

        let mut entry = header.sgl;
        for (address, len) in segments.take(header.orig_nents as usize) {
            // SAFETY: The loop runs at most once for each entry, so `entry` is one of them.
            entry = unsafe { bindings::rs_sg_set_dma(entry, address, len) };
        }
        Ok(Self(header))
    }
}

impl Drop for SgTable {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the entries are allocated and are ours to free.
        unsafe { bindings::sg_free_table(&mut self.0) };
    }
}

/// The same, for a holder that keeps it in place. One entry, the usual number, takes no allocation.
///
/// # Invariants
///
/// Outside [`Scatterlist::fill`], the entry of `One` is initialised.
pub(crate) enum Scatterlist {
    Empty,
    One(MaybeUninit<bindings::scatterlist>),
    Many(SgTable),
}

impl Scatterlist {
    #[inline(always)]
    pub(crate) fn fill(
        &mut self,
        mut segments: impl ExactSizeIterator<Item = (u64, u32)>,
    ) -> Result<(), Errno> {
        if segments.len() != 1 {
            *self = Self::Many(SgTable::new(segments)?);
            return Ok(());
        }
        let (address, len) = segments.next().ok_or(Errno::EINVAL)?;
        *self = Self::One(MaybeUninit::uninit());
        // SAFETY: The header leads to the one entry, and this initialises all of it.
        unsafe { bindings::rs_sg_init_single(self.header().sgl, address, len) };
        Ok(())
    }

    /// A header, whose entries may be read and written until `self` is next used or moved.
    pub(crate) fn header(&mut self) -> bindings::sg_table {
        let (sgl, count) = match self {
            Self::Empty => (ptr::null_mut(), 0),
            Self::One(entry) => (entry.as_mut_ptr(), 1),
            Self::Many(table) => (table.0.sgl, table.0.orig_nents),
        };
        bindings::sg_table {
            sgl,
            nents: count,
            orig_nents: count,
        }
    }
}
