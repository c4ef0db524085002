// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fits a mapping's segments to a dma-buf and its importer.

use crate::gpu::page_size;
use crate::runtime::Segment;
use crate::stats::Span;
use core::iter;

/// `merged` is of whole GPU pages. This leaves out the parts of them that are not in `span`, and
/// cuts the rest into segments of at most `max_len` bytes.
pub(super) fn split_for_importer(
    merged: impl Iterator<Item = Segment> + Clone,
    span: Span,
    max_len: u32,
) -> impl Iterator<Item = Segment> + Clone {
    let (mut skip, mut left) = (span.start & page_size().wrapping_sub(1), span.len);
    merged.flat_map(move |whole| {
        let len = u64::from(whole.len).saturating_sub(skip).min(left);
        let address = whole.address.saturating_add(skip);
        (skip, left) = (0, left.saturating_sub(len));
        cut(address, len as u32, max_len)
    })
}

/// The cuts are at multiples of a power of two, which keeps the NIC's page size as large as can be.
fn cut(mut address: u64, mut left: u32, max_len: u32) -> impl Iterator<Item = Segment> + Clone {
    let offset_mask = u32::MAX.checked_shr(max_len.leading_zeros()).unwrap_or(0) >> 1;
    iter::from_fn(move || {
        let len = if left <= max_len {
            left
        } else {
            (!(address as u32) & offset_mask).wrapping_add(1)
        };
        let segment = Segment { address, len };
        (address, left) = (address.wrapping_add(len.into()), left.saturating_sub(len));
        (len > 0).then_some(segment)
    })
}
