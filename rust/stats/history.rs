// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The latest few failures, shared fairly among users.

use super::cause::{Failure, Step};
use super::request::Request;
use crate::runtime::{Array, Errno, Uid};
use core::cmp::Reverse;

/// One failure or decline.
#[derive(Clone, Copy)]
pub(super) struct FailureRecord {
    /// Rises from one record to the next.
    pub(super) id: u64,
    /// Seconds since the epoch.
    pub(super) time: i64,
    pub(super) request: Request,
    pub(super) step: Step,
    pub(super) failure: Failure,
}

impl FailureRecord {
    fn owner(&self) -> Uid {
        self.request.process.uid
    }
}

/// Has all its memory from the start, so that it can record the lack of any more.
pub(super) struct History(Array<Option<FailureRecord>>);

impl History {
    pub(super) fn with_capacity(capacity: usize) -> Result<Self, Errno> {
        Array::from_fn(capacity, |_| None).map(Self)
    }

    pub(super) fn push(&mut self, record: FailureRecord) {
        let slot_to_reuse = self.slot_to_reuse(record.owner());
        if let Some(slot) = slot_to_reuse.and_then(|index| self.0.get_mut(index)) {
            *slot = Some(record);
        }
    }

    /// The records, in no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &FailureRecord> {
        self.0.iter().flatten()
    }

    /// An empty slot, or else the oldest of the user who would hold the most. So one user's
    /// errors cannot erase another's records.
    fn slot_to_reuse(&self, newcomer: Uid) -> Option<usize> {
        let share = |owner: Uid| {
            let held = self.iter().filter(|other| other.owner() == owner);
            held.fold(u32::from(owner == newcomer), |count, _| {
                count.saturating_add(1)
            })
        };
        self.0.iter().position(Option::is_none).or_else(|| {
            let held = self.iter().zip(0..self.0.len());
            let (_, index) = held.max_by_key(|(old, _)| (share(old.owner()), Reverse(old.id)))?;
            Some(index)
        })
    }
}
