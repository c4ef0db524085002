// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address ranges: as a program names them, and as the GPU driver takes them.

use super::Cause;
use crate::gpu::{MAX_PIN_BYTES, PAGE_SIZE};

const OFFSET_MASK: u64 = PAGE_SIZE - 1;

/// The bytes that a program asked for. Nothing about them has been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) len: u64,
}

/// Whole GPU pages.
///
/// # Invariants
///
/// `start` and `len` are multiples of [`PAGE_SIZE`], `len` is not zero, and their sum fits a `u64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PageRange {
    start: u64,
    len: u64,
}

impl PageRange {
    /// The fewest pages that hold all of `span`.
    pub(super) fn covering(span: Span) -> Result<Self, Cause> {
        if span.len == 0 {
            return Err(Cause::EmptyRange);
        }
        let end = span
            .start
            .checked_add(span.len)
            .and_then(|end| end.checked_next_multiple_of(PAGE_SIZE))
            .ok_or(Cause::RangeOverflows)?;
        if span.len > MAX_PIN_BYTES {
            return Err(Cause::RangeTooLong);
        }
        let start = span.start & !OFFSET_MASK;
        Ok(Self {
            start,
            len: end.wrapping_sub(start),
        })
    }

    /// The page in which `span` starts, unless that page ends the address space.
    pub(super) fn first_of(span: Span) -> Option<Self> {
        Self::covering(Span { len: 1, ..span }).ok()
    }

    pub(super) fn start(self) -> u64 {
        self.start
    }

    pub(super) fn len(self) -> u64 {
        self.len
    }
}
