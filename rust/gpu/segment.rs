// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Merges the addresses of GPU pages into segments.

use super::nv_p2p::page_size;
use crate::runtime::Segment;
use crate::stats::Cause;

/// The longest segment. OFED 4.9 keeps the offset into one in a signed 32-bit integer.
const MAX_SEGMENT_BYTES: u64 = 1 << 30;

/// The segments of a mapping, in the order of its pages.
#[derive(Clone)]
pub(crate) struct Segments<'a> {
    pages: &'a [u64],
    remaining: usize,
}

impl<'a> Segments<'a> {
    /// Refuses an address that is not page-aligned, since the NIC would drop its low bits.
    pub(crate) fn new(pages: &'a [u64]) -> Result<Self, Cause> {
        let (mut rest, mut remaining) = (pages, 0usize);
        while let Some(segment) = take_segment(&mut rest) {
            if segment.address & page_size().wrapping_sub(1) != 0 {
                return Err(Cause::MisalignedDma);
            }
            remaining = remaining.wrapping_add(1);
        }
        Ok(Self { pages, remaining })
    }
}

impl Iterator for Segments<'_> {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        self.remaining = self.remaining.checked_sub(1)?;
        take_segment(&mut self.pages)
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
/// A run that is too long for one segment is cut at a multiple of the limit, because the NIC's page
/// size can be no larger than the alignment of any cut.
fn take_segment(pages: &mut &[u64]) -> Option<Segment> {
    let (&address, rest) = pages.split_first()?;
    let page_shift = page_size().trailing_zeros();
    let max_pages = MAX_SEGMENT_BYTES.wrapping_shr(page_shift) as usize;

    let follows =
        |(previous, page): &(&u64, &u64)| previous.checked_add(page_size()) == Some(**page);
    let followers = pages
        .iter()
        .zip(rest)
        .take(max_pages)
        .take_while(follows)
        .count();
    let count = if followers < max_pages {
        followers.wrapping_add(1)
    } else {
        max_pages.wrapping_sub((address % MAX_SEGMENT_BYTES).wrapping_shr(page_shift) as usize)
    };
    *pages = pages.get(count..)?;
    let len = (count as u32).wrapping_shl(page_shift);
    Some(Segment { address, len })
}
