// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Merges the DMA addresses of GPU pages into segments.

use super::failure::{Cause, Failure};
use crate::gpu::{DmaMapping, PAGE_SIZE};

/// The longest segment. OFED 4.9 keeps the offset into one in a signed 32-bit integer.
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const MAX_SEGMENT_PAGES: usize = (MAX_SEGMENT_BYTES / PAGE_SIZE) as usize;

/// Bytes that follow one another on the bus: their address and their number.
pub(crate) type Segment = (u64, u32);

/// The segments of a mapping, in the order of its pages.
#[derive(Clone)]
pub(crate) struct Segments<'a> {
    pages: &'a [u64],
    remaining: usize,
}

impl<'a> Segments<'a> {
    /// The addresses must be page-aligned, as the NIC drops low bits.
    #[inline(always)]
    pub(super) fn of(mapping: &'a DmaMapping) -> Result<Self, Failure> {
        let pages = mapping.addresses()?;
        let (mut rest, mut count) = (pages, 0usize);
        while let Some((address, _)) = take_segment(&mut rest) {
            if address % PAGE_SIZE != 0 {
                return Err(Cause::MisalignedDma.into());
            }
            count = count.wrapping_add(1);
        }
        Ok(Self {
            pages,
            remaining: count,
        })
    }
}

impl Iterator for Segments<'_> {
    type Item = Segment;

    #[inline(always)]
    fn next(&mut self) -> Option<Segment> {
        self.remaining = self.remaining.checked_sub(1)?;
        match self.remaining {
            // All that is left is the last segment, so a contiguous mapping is read only once.
            0 => Some(segment(*self.pages.first()?, self.pages.len())),
            _ => take_segment(&mut self.pages),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Segments<'_> {
    fn len(&self) -> usize {
        self.remaining
    }
}

/// Cuts a segment into pieces of at most `max_len` bytes.
///
/// The cuts are at multiples of a power of two, which keeps the NIC's page size as large as it can.
#[cfg(any(test, rs_backend = "dma_buf"))]
pub(super) fn cut(whole: Segment, max_len: u32) -> impl Iterator<Item = Segment> + Clone {
    let offset_mask = u32::MAX.checked_shr(max_len.leading_zeros()).unwrap_or(0) >> 1;
    let (mut address, mut left) = whole;
    core::iter::from_fn(move || {
        let len = if left <= max_len {
            left
        } else {
            (!(address as u32) & offset_mask).wrapping_add(1)
        };
        let piece = (address, len);
        (address, left) = (address.wrapping_add(len.into()), left.saturating_sub(len));
        (len > 0).then_some(piece)
    })
}

/// Takes the first segment off `pages`.
///
/// A run too long for one segment is cut where its address is best aligned, because the NIC's page
/// size can be no larger than the alignment of any cut.
#[inline(always)]
fn take_segment(pages: &mut &[u64]) -> Option<Segment> {
    let (&address, rest) = pages.split_first()?;
    if rest.first() != Some(&advance(address, 1)) {
        // Behind an IOMMU, that is every page.
        *pages = rest;
        return Some(segment(address, 1));
    }
    // The address space does not wrap, so no page follows one at its end.
    let most = MAX_SEGMENT_PAGES.min((!address / PAGE_SIZE) as usize);
    let run = run_length(address, pages.get(..=most).unwrap_or(pages));
    let count = if run <= MAX_SEGMENT_PAGES {
        run
    } else {
        MAX_SEGMENT_PAGES.saturating_sub((address % MAX_SEGMENT_BYTES / PAGE_SIZE) as usize)
    };
    *pages = pages.get(count..)?;
    Some(segment(address, count))
}

/// How many of `pages` follow one another from `start`. Going by blocks halves the cost of a page.
#[inline(always)]
fn run_length(start: u64, pages: &[u64]) -> usize {
    const BLOCK: usize = 8;
    let (mut rest, mut next) = (pages, start);
    while let Some((block, after)) = rest.split_first_chunk::<BLOCK>() {
        if !(0..BLOCK).all(|index| block.get(index) == Some(&advance(next, index))) {
            break;
        }
        (rest, next) = (after, advance(next, BLOCK));
    }
    while let Some((_, after)) = rest.split_first().filter(|(page, _)| **page == next) {
        (rest, next) = (after, advance(next, 1));
    }
    pages.len().wrapping_sub(rest.len())
}

fn advance(address: u64, pages: usize) -> u64 {
    address.wrapping_add((pages as u64).wrapping_mul(PAGE_SIZE))
}

/// `pages` is at most [`MAX_SEGMENT_PAGES`].
fn segment(address: u64, pages: usize) -> Segment {
    (address, (pages as u32).wrapping_mul(PAGE_SIZE as u32))
}
