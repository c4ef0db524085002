// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The latest few failures, shared fairly among users and containers.

use super::cause::{Failure, Step};
use super::request::Request;
use crate::runtime::{Array, Errno, Process};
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

/// Has all its memory from the start, so that it can record the lack of any more.
pub(super) struct History(Array<Option<FailureRecord>>);

impl History {
    pub(super) fn with_capacity(capacity: usize) -> Result<Self, Errno> {
        Array::from_fn(capacity, |_| None).map(Self)
    }

    pub(super) fn push(&mut self, record: FailureRecord) {
        let slot_to_reuse = self.slot_to_reuse(&record.request.process);
        if let Some(slot) = slot_to_reuse.and_then(|index| self.0.get_mut(index)) {
            *slot = Some(record);
        }
    }

    /// The records, in no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &FailureRecord> {
        self.0.iter().flatten()
    }

    /// An empty slot, or else the oldest record of whoever would hold the most.
    fn slot_to_reuse(&self, newcomer: &Process) -> Option<usize> {
        let share = |owner: &Process| {
            let others = self.iter().map(|other| &other.request.process);
            let kinships = others.chain([newcomer]).map(|other| kinship(owner, other));
            kinships.fold(0, u32::saturating_add)
        };
        self.0.iter().position(Option::is_none).or_else(|| {
            let held = self.iter().zip(0..self.0.len());
            let weight = |old: &FailureRecord| (share(&old.request.process), Reverse(old.id));
            let (_, index) = held.max_by_key(|(old, _)| weight(old))?;
            Some(index)
        })
    }
}

/// How far one record counts towards the share of another's owner: once for the same user, once
/// for the same container, and once more if the same readers see both. So neither a user with many
/// namespaces nor a container with many users gains a share for each.
fn kinship(one: &Process, other: &Process) -> u32 {
    let is_same_user = one.uid == other.uid;
    let has_same_readers = is_same_user && one.pid_namespace == other.pid_namespace;
    u32::from(is_same_user)
        .saturating_add((one.container == other.container).into())
        .saturating_add(has_same_readers.into())
}
