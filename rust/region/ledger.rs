// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The account of live regions and past refusals.

use super::failure::{Cause, Failure, Step};
use super::history::{History, Incident};
use super::slab::Slab;
use super::Span;
use crate::gpu::PinKind;
use crate::runtime::{self, Errno, Level, Lock, PciAddress, Process, Shared};
use core::mem;
use core::ops::Deref;

const FAILURES_KEPT: usize = 32;
const DECLINES_KEPT: usize = 16;

/// Who asked for what.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(super) process: Process,
    pub(super) span: Span,
}

impl Request {
    pub(crate) fn of_current_process(span: Span) -> Self {
        Self {
            process: Process::current(),
            span,
        }
    }
}

/// What the ledger knows of a live region.
pub(super) struct Listing {
    pub(super) id: u64,
    pub(super) request: Request,
    pub(super) kind: PinKind,
    pub(super) state: &'static str,
    pub(super) pinned_bytes: u64,
    pub(super) mapping: Option<Mapping>,
}

#[derive(Clone, Copy)]
pub(super) struct Mapping {
    pub(super) device: PciAddress,
    pub(super) segments: usize,
}

/// A number that wraps, and so never panics.
#[derive(Clone, Copy, Default)]
pub(super) struct Counter(pub(super) u64);

impl Counter {
    /// Returns the new value.
    fn add(&mut self, amount: u64) -> u64 {
        self.0 = self.0.wrapping_add(amount);
        self.0
    }

    fn subtract(&mut self, amount: u64) {
        self.0 = self.0.wrapping_sub(amount);
    }
}

#[derive(Default)]
pub(super) struct Totals {
    pub(super) pinned_bytes: Counter,
    pub(super) registered: Counter,
    pub(super) revoked: Counter,
    pub(super) failed: Counter,
    pub(super) declined: Counter,
    pub(super) by_cause: [Counter; Cause::ALL.len()],
}

pub(super) struct Books {
    pub(super) regions: Slab<Listing>,
    pub(super) failures: History,
    /// Apart from the failures, which they would crowd out: any bad host pointer makes one.
    pub(super) declines: History,
    pub(super) totals: Totals,
    /// By cause. The totals would not do, as they count declines too.
    logged: [bool; Cause::ALL.len()],
    last_region_id: Counter,
    last_incident_id: Counter,
}

impl Books {
    /// Counts and numbers an incident.
    fn note(&mut self, request: &Request, step: Step, failure: Failure) -> Incident {
        if let Some(counter) = self.totals.by_cause.get_mut(failure.cause as usize) {
            counter.add(1);
        }
        Incident {
            id: self.last_incident_id.add(1),
            time: runtime::unix_time(),
            request: *request,
            step,
            failure,
        }
    }
}

/// A handle to the module's books.
#[derive(Clone)]
pub(crate) struct Ledger(Shared<Books>);

impl Ledger {
    pub(crate) fn new() -> Result<Self, Errno> {
        let books = Books {
            regions: Slab::new(),
            failures: History::with_capacity(FAILURES_KEPT)?,
            declines: History::with_capacity(DECLINES_KEPT)?,
            totals: Totals::default(),
            logged: [false; Cause::ALL.len()],
            last_region_id: Counter(0),
            last_incident_id: Counter(0),
        };
        Shared::new(books, Lock::Ledger).map(Self)
    }

    pub(super) fn read(&self) -> impl Deref<Target = Books> + '_ {
        self.0.lock()
    }

    /// Records that a request was left to others.
    #[cold]
    pub(crate) fn decline(&self, request: &Request, cause: Cause) {
        let mut books = self.0.lock();
        let incident = books.note(request, Step::Pin, cause.into());
        books.totals.declined.add(1);
        books.declines.push(incident);
    }

    /// Records a failure that needs no evidence, and returns its errno.
    #[cfg(any(test, rs_backend = "dma_buf"))]
    pub(crate) fn refuse(&self, request: &Request, step: Step, cause: Cause) -> Errno {
        self.fail(request, step, cause.into())
    }

    /// Records a failure, and returns its errno.
    ///
    /// Only the first of each cause is logged, which bounds what users can put in the log.
    #[cold]
    pub(super) fn fail(&self, request: &Request, step: Step, failure: Failure) -> Errno {
        let mut books = self.0.lock();
        let incident = books.note(request, step, failure);
        let logged = books.logged.get_mut(failure.cause as usize);
        let first = logged.is_some_and(|logged| !mem::replace(logged, true));
        books.totals.failed.add(1);
        books.failures.push(incident);
        drop(books);

        if first {
            runtime::log(Level::Warning, format_args!("{incident}"));
        }
        failure.errno
    }
}

/// A request, and the ledger in which whatever becomes of it is written, whichever task meets it.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) ledger: Ledger,
    pub(super) request: Request,
}

impl Account {
    pub(super) fn fail(&self, step: Step, failure: Failure) -> Errno {
        self.ledger.fail(&self.request, step, failure)
    }
}

/// A region's account, and its place among the live regions once it has one.
pub(super) struct Entry {
    pub(super) account: Account,
    index: Option<usize>,
}

impl Entry {
    pub(super) fn unlisted(account: Account) -> Self {
        Self {
            account,
            index: None,
        }
    }

    /// Lists the region until this is dropped.
    #[inline(always)]
    pub(super) fn list(&mut self, kind: PinKind, pinned_bytes: u64) -> Result<(), Cause> {
        let mut books = self.account.ledger.0.lock();
        let id = books.last_region_id.add(1);
        let listing = || Listing {
            id,
            request: self.account.request,
            kind,
            state: "pinned",
            pinned_bytes,
            mapping: None,
        };
        self.index = Some(books.regions.insert(listing).map_err(|_| Cause::NoMemory)?);
        books.totals.pinned_bytes.add(pinned_bytes);
        Ok(())
    }

    /// Leaves the region listed until the module is unloaded.
    pub(super) fn abandon(&mut self) {
        self.index = None;
    }

    #[inline(always)]
    pub(super) fn mapped(&self, mapping: Mapping) {
        self.update(|listing, totals| {
            (listing.state, listing.mapping) = ("mapped", Some(mapping));
            totals.registered.add(1);
        });
    }

    /// Shows what is left when one of several mappings has ended.
    #[cfg(any(test, rs_backend = "dma_buf"))]
    pub(super) fn unmapped(&self, rest: Option<Mapping>) {
        let state = rest.map_or("pinned", |_| "mapped");
        self.update(|listing, _| (listing.state, listing.mapping) = (state, rest));
    }

    pub(super) fn orphaned(&self) {
        self.update(|listing, _| (listing.state, listing.mapping) = ("orphaned", None));
    }

    pub(super) fn revoked(&self) {
        self.update(|listing, totals| {
            (listing.state, listing.mapping) = ("revoked", None);
            totals
                .pinned_bytes
                .subtract(mem::take(&mut listing.pinned_bytes));
            totals.revoked.add(1);
        });
    }

    #[inline(always)]
    fn update(&self, change: impl FnOnce(&mut Listing, &mut Totals)) {
        let Some(index) = self.index else { return };
        let books = &mut *self.account.ledger.0.lock();
        if let Some(listing) = books.regions.get_mut(index) {
            change(listing, &mut books.totals);
        }
    }
}

impl Drop for Entry {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(index) = self.index else { return };
        let mut books = self.account.ledger.0.lock();
        if let Some(listing) = books.regions.remove(index) {
            books.totals.pinned_bytes.subtract(listing.pinned_bytes);
        }
    }
}
