// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Pins a range that lies in several of the driver's allocations, such as `cuMemMap`'s pieces.
//!
//! A get fails unless its range lies within one allocation, and nothing else shows where one ends.
//! A buffer's pieces tend to be equal, so each is first taken to be as long as the one before.

use super::nv_p2p::page_size;
use super::page_table::PageTable;
use super::range::PageRange;
use crate::runtime::{task, Arc, List};
use crate::stats::{Cause, Failure, Recorder};

/// CUDA's pieces start and end at multiples of this. RM itself needs only whole pages.
const GRANULE: u64 = 2 << 20;

/// 512 GiB in the smallest pieces.
const MAX_PIECES: usize = 1 << 18;

/// One page table for each piece, in the order of their addresses. That is also the order of the
/// puts, which suits RM: it searches its pins from the oldest.
pub(super) type Pieces = List<Arc<PageTable>>;

/// The caller has seen that `pages` start in GPU memory.
pub(super) fn pin(pages: PageRange, recorder: &Recorder) -> Result<Pieces, Failure> {
    let (mut pieces, mut rest, mut previous_len) = (Pieces::new(), Some(pages), None);
    while let Some(pages) = rest {
        if task::is_killed() {
            return Err(Cause::Killed.into());
        }
        if pieces.len() == MAX_PIECES {
            return Err(Cause::TooManyPieces.into());
        }
        let search = Search { pages, recorder };
        let table = search.pin_first_piece(previous_len).map_err(|failure| {
            match (failure.cause, previous_len) {
                // This GPU has only callback pins, and so takes only one piece.
                (Cause::PinUnsupported, None) => Cause::SpansAllocations.into(),
                (Cause::SpansAllocations, None) => Cause::Revoked.into(),
                _ => failure.at(pages.start()),
            }
        })?;
        previous_len = Some(table.pages().len());
        rest = pages.part(table.pages().end(), pages.end());
        pieces.push(table).map_err(|_| Cause::NoMemory)?;
    }
    Ok(pieces)
}

struct Search<'a> {
    /// What is still to be pinned.
    pages: PageRange,
    recorder: &'a Recorder,
}

impl Search<'_> {
    /// Pins as much of `pages` as lies in the allocation at their start.
    fn pin_first_piece(&self, guess: Option<u64>) -> Result<Arc<PageTable>, Failure> {
        if let Some(len) = guess {
            let end = self.pages.start().saturating_add(len).min(self.pages.end());
            if !self.continues(end, end.saturating_add(page_size()))? {
                match self.get(self.pages.start(), end) {
                    Err(failure) if failure.cause == Cause::SpansAllocations => {}
                    result => return result,
                }
            }
        }
        self.get(self.pages.start(), self.end_of_first_piece()?)
    }

    /// Doubles a step until it leaves the allocation, and then bisects. Each probe starts where the
    /// proven part ends, so together they cover the piece about once.
    fn end_of_first_piece(&self) -> Result<u64, Failure> {
        // The piece reaches `proven`, unless there is none. It does not reach `refuted`.
        let mut proven = self.pages.start().wrapping_add(page_size());
        let mut step = GRANULE;
        let mut refuted = loop {
            let next = (proven.saturating_add(step) / GRANULE).wrapping_mul(GRANULE);
            let next = next.min(self.pages.end());
            if !self.continues(proven, next)? {
                break next;
            }
            (proven, step) = (next, step.saturating_mul(2));
        };
        for unit in [GRANULE, page_size()] {
            while let Some(middle) = between(proven, refuted, unit) {
                match self.continues(proven, middle)? {
                    true => proven = middle,
                    false => refuted = middle,
                }
            }
            if !self.continues(proven, proven.saturating_add(page_size()))? {
                break;
            }
        }
        Ok(proven)
    }

    /// Whether the allocation that reaches `from` goes on to `to`, within `pages`.
    fn continues(&self, from: u64, to: u64) -> Result<bool, Failure> {
        if from == to {
            return Ok(false);
        }
        match self.get(from.wrapping_sub(page_size()), to) {
            Err(failure) if failure.cause == Cause::SpansAllocations => Ok(false),
            result => result.map(|_| true),
        }
    }

    #[inline(never)] // to keep the recorder out of the caller's stack frame
    fn get(&self, start: u64, end: u64) -> Result<Arc<PageTable>, Failure> {
        let part = self.pages.part(start, end).ok_or(Cause::SpansAllocations)?;
        // A put that fails then leaves an orphan of this part, and not of the whole request.
        let recorder = self.recorder.for_part(part.into());
        PageTable::get_counted(part, &recorder)
    }
}

/// A multiple of `unit` near the middle, above `low` and below `high`.
fn between(low: u64, high: u64, unit: u64) -> Option<u64> {
    let middle = low.checked_add(high.checked_sub(low)? / 2)?;
    let middle = middle.checked_next_multiple_of(unit)?;
    (low < middle && middle < high).then_some(middle)
}
