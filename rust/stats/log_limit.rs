// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which refusals go to the kernel log. Each account has an allowance of its own for each cause, so
//! nobody can use up another's, and one cause cannot hide another.

use super::account::Account;
use super::cause::Cause;
use crate::runtime::{Array, Errno, Process};

/// After this many lines at once, one more is allowed for each interval.
const BURST: i64 = 10;
const INTERVAL_SECONDS: i64 = 60;

/// With more in use, the allowance that is nearest to full is forgotten, and so becomes full.
const ALLOWANCES: usize = 256;

#[derive(Clone, Copy)]
struct Allowance {
    key: (Account, Cause),
    /// When it will be full again.
    full_at: i64,
    /// The process and the time of the last line.
    last: (i32, i64),
    /// Since that line.
    left_out: u64,
}

/// Has all its memory from the start, like `History`.
pub(super) struct LogLimit(Array<Option<Allowance>>);

impl LogLimit {
    pub(super) fn new() -> Result<Self, Errno> {
        Array::from_fn(ALLOWANCES, |_| None).map(Self)
    }

    /// If the refusal may be logged, returns how many like it were left out before it. A process
    /// that repeats itself gets one line for each interval, and leaves the rest to the others.
    pub(super) fn admit(&mut self, process: &Process, cause: Cause, now: i64) -> Option<u64> {
        let keys = Account::for_log(process).map(|account| (account, cause));
        let is_spent = |it: &Allowance| {
            let is_repeat =
                it.last.0 == process.pid && now.saturating_sub(it.last.1) < INTERVAL_SECONDS;
            is_repeat || it.full_at.saturating_sub(now) > (BURST - 1) * INTERVAL_SECONDS
        };
        for key in keys.clone() {
            if let Some(allowance) = self.find(key, now).filter(|it| is_spent(it)) {
                allowance.left_out = allowance.left_out.saturating_add(1);
                return None;
            }
        }

        let mut left_out = 0u64;
        for key in keys {
            let old = self.find(key, now).copied();
            left_out = left_out.saturating_add(old.map_or(0, |it| it.left_out));
            let slot = self.0.iter_mut().min_by_key(|slot| {
                slot.map(|it| (it.key != key, it.full_at))
                    .unwrap_or((true, i64::MIN))
            })?;
            *slot = Some(Allowance {
                key,
                full_at: old
                    .map_or(now, |it| it.full_at.max(now))
                    .saturating_add(INTERVAL_SECONDS),
                last: (process.pid, now),
                left_out: 0,
            });
        }
        Some(left_out)
    }

    /// An allowance from before the clock was set back counts as full.
    fn find(&mut self, key: (Account, Cause), now: i64) -> Option<&mut Allowance> {
        self.0
            .iter_mut()
            .flatten()
            .find(|it| it.key == key && it.last.1 <= now)
    }
}
