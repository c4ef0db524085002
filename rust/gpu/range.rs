// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address ranges, as the GPU driver takes them.

use super::nv_p2p::{max_pin_bytes, page_size};
use crate::runtime::Array;
use crate::stats::{Cause, Failure, Span};

/// The longest range that the driver is asked for unseen. It allocates 16 bytes for each page
/// before it looks at the address, which here is 1 MiB.
const MAX_UNPROVEN_BYTES: u64 = 4 << 30;

/// Whole GPU pages.
///
/// # Invariants
///
/// `start` and `len` are multiples of [`page_size`], `len` is not zero, and their sum fits a `u64`.
/// `len` is at most a page or two more than [`max_pin_bytes`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PageRange {
    start: u64,
    len: u64,
}

impl PageRange {
    /// The fewest pages that hold `span`.
    pub(crate) fn covering(span: Span) -> Result<Self, Failure> {
        let Span {
            start: address,
            len,
        } = span;
        if len == 0 {
            return Err(Cause::EmptyRange.into());
        }
        let end = address
            .checked_add(len)
            .and_then(|end| end.checked_next_multiple_of(page_size()))
            .ok_or(Cause::RangeOverflows)?;
        if len > max_pin_bytes() {
            return Err(Cause::RangeTooLong.into());
        }
        let start = align_down(address);
        // INVARIANT: Both ends were rounded out to pages, and `end` is above `start`.
        Ok(Self {
            start,
            len: end.wrapping_sub(start),
        })
    }

    pub(super) fn first_and_last_page(self) -> [Self; 2] {
        let len = page_size();
        let last = self.end().wrapping_sub(len);
        // INVARIANT: Each is one whole page of this range.
        [self.start, last].map(|start| Self { start, len })
    }

    /// `None` unless that is one or more whole pages of this range.
    pub(super) fn part(self, start: u64, end: u64) -> Option<Self> {
        let is_within = self.start <= start && start < end && end <= self.end();
        // INVARIANT: Both ends are those of pages, and the part is no longer than the whole.
        (is_within && align_down(start | end) == start | end).then(|| Self {
            start,
            len: end.wrapping_sub(start),
        })
    }

    /// The ranges to pin before this one, so that a wild length fails on a short one. All start
    /// where this does, and each is a sixteenth of the next.
    pub(super) fn prefixes(self) -> impl Iterator<Item = Self> {
        let longer = [8, 4, 0].map(|shift| self.len.wrapping_shr(shift));
        let unproven = longer.into_iter().filter(|len| *len > MAX_UNPROVEN_BYTES);
        // INVARIANT: Each length is rounded down to pages, and is far more than one.
        unproven.map(move |len| Self {
            start: self.start,
            len: align_down(len / 16),
        })
    }

    pub(super) fn page_count(self) -> usize {
        // CAST: The module builds only for 64-bit kernels.
        self.len.wrapping_shr(page_size().trailing_zeros()) as usize
    }

    pub(super) fn zero_for_each_page(self) -> Result<Array<u64>, Cause> {
        Array::from_fn(self.page_count(), |_| 0).map_err(|_| Cause::NoMemory)
    }

    pub(super) fn end(self) -> u64 {
        self.start.wrapping_add(self.len)
    }

    pub(crate) fn start(self) -> u64 {
        self.start
    }

    pub(crate) fn len(self) -> u64 {
        self.len
    }
}

impl From<PageRange> for Span {
    fn from(PageRange { start, len }: PageRange) -> Self {
        Self { start, len }
    }
}

fn align_down(value: u64) -> u64 {
    value & !page_size().wrapping_sub(1)
}
