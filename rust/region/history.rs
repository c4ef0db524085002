// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The latest few refusals, shared fairly among users.

use super::failure::{Failure, Step};
use super::Request;
use crate::runtime::{Array, Errno, Uid};
use core::cmp::Reverse;

/// One refusal.
#[derive(Clone, Copy)]
pub(super) struct Incident {
    /// Rises from one incident to the next.
    pub(super) id: u64,
    /// Seconds since the epoch.
    pub(super) time: i64,
    pub(super) request: Request,
    pub(super) step: Step,
    pub(super) failure: Failure,
}

impl Incident {
    fn owner(&self) -> Uid {
        self.request.process.uid
    }
}

/// Has all its memory from the start, so that it can record the lack of any more.
pub(super) struct History(Array<Option<Incident>>);

impl History {
    pub(super) fn with_capacity(capacity: usize) -> Result<Self, Errno> {
        Array::from_fn(capacity, |_| None).map(Self)
    }

    pub(super) fn push(&mut self, incident: Incident) {
        let victim = self.victim(incident.owner());
        if let Some(slot) = victim.and_then(|index| self.0.get_mut(index)) {
            *slot = Some(incident);
        }
    }

    /// The incidents, in no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Incident> {
        self.0.iter().flatten()
    }

    /// An empty slot, or else the oldest of the user who would hold the most. So one user's storm
    /// of errors cannot erase another's evidence.
    fn victim(&self, newcomer: Uid) -> Option<usize> {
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
