// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address ranges, as the GPU driver takes them.

use super::nv_p2p::{max_pin_bytes, page_size};
use crate::stats::{Cause, Failure, Span};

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
        let start = address & page_size().wrapping_neg();
        // INVARIANT: Both ends were rounded out to pages, and `end` is above `start`.
        Ok(Self {
            start,
            len: end.wrapping_sub(start),
        })
    }

    pub(super) fn first_and_last_page(self) -> [Self; 2] {
        let len = page_size();
        let last = self.start.wrapping_add(self.len).wrapping_sub(len);
        // INVARIANT: Each is one whole page of this range.
        [self.start, last].map(|start| Self { start, len })
    }

    pub(crate) fn start(self) -> u64 {
        self.start
    }

    pub(crate) fn len(self) -> u64 {
        self.len
    }
}
