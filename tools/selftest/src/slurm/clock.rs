// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The schedule that the tasks share.
//!
//! The time limit is split into equal slots: one for a node's own test, one for each round, and one
//! for the collection. Tasks that meet exchange their ages, and each counts from the earliest start
//! that it has heard of. So a task that starts late joins the round that the others are in.

use super::job::ROUNDS;
use crate::channel::GRACE;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const SLOTS: u32 = ROUNDS + 2;

pub struct Clock {
    start: Mutex<Instant>,
    slot: Duration,
}

impl Clock {
    pub fn new(start: Instant, limit: Duration) -> Self {
        Self {
            start: Mutex::new(start),
            slot: limit / SLOTS,
        }
    }

    fn start(&self) -> Instant {
        *self.start.lock().expect("no holder panics")
    }

    pub fn age(&self) -> Duration {
        self.start().elapsed()
    }

    /// Takes note of another task's age.
    pub fn hear(&self, age: Duration) {
        let mut start = self.start.lock().expect("no holder panics");
        let theirs = Instant::now().checked_sub(age.min(self.slot * SLOTS));
        *start = theirs.unwrap_or(*start).min(*start);
    }

    pub fn slot(&self) -> Duration {
        self.slot
    }

    /// A test that began later than this might be cut off, and blame two sound nodes.
    pub fn last_start_of(&self, round: u32) -> Instant {
        self.end_of(round) - self.slot / 2
    }

    pub fn end_of(&self, round: u32) -> Instant {
        self.start() + self.slot * (round + 2)
    }

    /// How long after a deadline a test counts as stuck.
    pub fn grace(&self) -> Duration {
        GRACE.min(self.slot / 8)
    }

    /// How long a node that may be absent is tried as the collector.
    pub fn patience(&self) -> Duration {
        (3 * GRACE).min(self.slot / 4)
    }

    /// This leaves the time to print the report.
    pub fn end_of_collection(&self) -> Instant {
        self.start() + self.slot * SLOTS - self.grace()
    }
}
