// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Merges the DMA addresses of GPU pages into segments.

use super::Cause;
use crate::gpu::PAGE_SIZE;

/// The longest segment. OFED 4.9 keeps the offset into one in a signed 32-bit integer.
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const MAX_SEGMENT_PAGES: usize = (MAX_SEGMENT_BYTES / PAGE_SIZE) as usize;

/// Bytes that follow one another on the bus.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) len: u32,
}

/// The segments of a mapping, in the order of its pages.
pub(crate) struct Segments<'a> {
    pages: &'a [u64],
    remaining: usize,
}

impl<'a> Segments<'a> {
    /// Takes the DMA address of each page. They must be page-aligned, as the NIC drops low bits.
    pub(super) fn merge(pages: &'a [u64]) -> Result<Self, Cause> {
        let (mut rest, mut count) = (pages, 0usize);
        while let Some(segment) = take_segment(&mut rest) {
            if segment.address % PAGE_SIZE != 0 {
                return Err(Cause::MisalignedDma);
            }
            count = count.saturating_add(1);
        }
        Ok(Self {
            pages,
            remaining: count,
        })
    }
}

impl Iterator for Segments<'_> {
    type Item = Segment;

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

/// Takes the first segment off `pages`.
///
/// A run too long for one segment is cut where its address is best aligned, because the NIC's page
/// size can be no larger than the alignment of any cut.
#[inline(always)]
fn take_segment(pages: &mut &[u64]) -> Option<Segment> {
    let (&address, rest) = pages.split_first()?;
    if rest.first() != Some(&address.wrapping_add(PAGE_SIZE)) {
        // Behind an IOMMU, that is every page.
        *pages = rest;
        return Some(segment(address, 1));
    }
    // The address space does not wrap, so no page follows one at its end.
    let most = MAX_SEGMENT_PAGES.min((!address / PAGE_SIZE) as usize);
    let (candidates, mut expected) = (rest.get(..most).unwrap_or(rest), address);
    let gap = candidates.iter().position(|page| {
        expected = expected.wrapping_add(PAGE_SIZE);
        *page != expected
    });
    let followers = gap.unwrap_or(candidates.len());
    let count = if followers < MAX_SEGMENT_PAGES {
        followers.wrapping_add(1)
    } else {
        MAX_SEGMENT_PAGES.saturating_sub((address % MAX_SEGMENT_BYTES / PAGE_SIZE) as usize)
    };
    *pages = pages.get(count..)?;
    Some(segment(address, count))
}

/// `pages` is at most [`MAX_SEGMENT_PAGES`].
fn segment(address: u64, pages: usize) -> Segment {
    Segment {
        address,
        len: (pages as u32).wrapping_mul(PAGE_SIZE as u32),
    }
}
