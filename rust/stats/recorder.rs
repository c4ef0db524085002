// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Records what becomes of one request.

use super::cause::{Cause, Failure, Step};
use super::history::FailureRecord;
use super::listing::Listing;
use super::report::LogLine;
use super::request::{Request, Span};
use super::state::{Location, Outcome, PinKind, Stats};
use crate::runtime::{self, Errno, Level, Process};

/// Records under the name of the process that made the request, whichever task uses it.
#[derive(Clone)]
pub(crate) struct Recorder {
    stats: Stats,
    request: Request,
}

impl Recorder {
    /// For a request of the current process.
    pub(crate) fn new(stats: &Stats, span: Span) -> Self {
        let process = Process::current();
        Self {
            stats: stats.clone(),
            request: Request { process, span },
        }
    }

    /// For the same process.
    pub(crate) fn for_part(&self, span: Span) -> Self {
        let mut part = self.clone();
        part.request.span = span;
        part
    }

    pub(crate) fn span(&self) -> Span {
        self.request.span
    }

    /// Records a failure, and returns its errno.
    pub(crate) fn fail(&self, step: Step, failure: impl Into<Failure>) -> Errno {
        self.refuse(Outcome::Failed, step, failure.into())
    }

    /// Records a failure or a decline, and returns its errno.
    pub(crate) fn refuse(&self, outcome: Outcome, step: Step, failure: Failure) -> Errno {
        let mut guard = self.stats.lock();
        let state = &mut *guard;
        let (counter, history) = match outcome {
            Outcome::Failed => (&mut state.counters.failed, &mut state.failures),
            Outcome::Declined => (&mut state.counters.declined, &mut state.declines),
        };
        *counter += 1;
        let record = FailureRecord {
            id: (state.counters.failed + state.counters.declined).0,
            time: runtime::unix_time(),
            request: self.request,
            step,
            failure,
        };
        history.push(record);
        if let Some(count) = state.causes.get_mut(failure.cause as usize) {
            *count += 1;
        }
        let admitted = state
            .log_limit
            .admit(&self.request.process, failure.cause, record.time);
        drop(guard);

        if let Some(left_out) = admitted {
            let line = LogLine {
                record: &record,
                outcome,
                left_out,
            };
            runtime::log(Level::Warning, format_args!("{line}"));
        }
        failure.errno
    }

    /// Lists the request among the live regions.
    pub(crate) fn list(
        &self,
        kind: PinKind,
        pages: Span,
        location: Location,
    ) -> Result<Listing, Cause> {
        Listing::new(&self.stats, self.request, kind, pages, location).map_err(|_| Cause::NoMemory)
    }

    /// Whether the request's user or container has as many orphaned callback pins as one may.
    #[allow(dead_code)] // The dma-buf backend has no callback pins.
    pub(crate) fn has_too_many_orphans(&self) -> bool {
        self.stats.lock().orphans.is_at_limit(&self.request.process)
    }

    /// Counts a page table that the driver has leaked as an orphan that never ends.
    #[allow(dead_code)] // Likewise.
    pub(crate) fn charge_leaked_table(&self, pinned_bytes: u64) {
        let owner = &self.request.process;
        self.stats.lock().orphans.add_leak(owner, pinned_bytes);
    }

    pub(crate) fn count_shared(&self) {
        self.stats.lock().counters.shared += 1;
    }
}
