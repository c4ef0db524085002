// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns requests into regions, or works out whose fault it is that it cannot.

use super::failure::{Cause, Failure, Step};
use super::life;
use super::range::PageRange;
use super::watchlist::Watchlist;
use super::{Ledger, Region, Request};
use crate::gpu::{FreeCallback, PinKind};
use crate::runtime::Errno;
use core::sync::atomic::{AtomicBool, Ordering};

/// Why a region got no pin.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    /// The range is left to others.
    Declined,
    /// The GPU has no pin of this kind, and the next client has another.
    LeftToFallback,
    /// The range is GPU memory, and the program should see this error.
    Failed(Errno),
}

/// How one of the module's clients treats a request. A request may be put to two in turn.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    pub(crate) kind: PinKind,
    /// Decline what the GPU cannot pin in this way, as the next client has another.
    pub(crate) has_fallback: bool,
    /// Of two clients, only one records memory that is not the GPU's.
    pub(crate) records_declines: bool,
}

pub(crate) struct Pinner {
    pub(crate) ledger: Ledger,
    watchlist: Option<Watchlist>,
    /// Until this is set, no put can be on its way that a new pin would have to wait for.
    ever_armed: AtomicBool,
}

impl Pinner {
    /// `on_free` must lead to [`Pinner::revoke`].
    pub(crate) fn new(ledger: Ledger, on_free: FreeCallback) -> Result<Self, Errno> {
        Ok(Self {
            ledger,
            watchlist: Some(Watchlist::new(on_free)?),
            ever_armed: AtomicBool::new(false),
        })
    }

    /// One that makes no callback pins.
    #[cfg(any(test, rs_backend = "dma_buf"))]
    pub(crate) fn persistent_only(ledger: Ledger) -> Self {
        Self {
            ledger,
            watchlist: None,
            ever_armed: AtomicBool::new(false),
        }
    }

    /// Pins the GPU pages that a new `region` asks for, which must be the current process's.
    ///
    /// Where there may be callback pins, calls must not overlap. The peer-memory core sees to that.
    #[inline(always)]
    pub(crate) fn pin(&self, role: Role, region: &mut Region) -> Result<(), Refusal> {
        let pages = PageRange::covering(region.request().span)
            .map_err(|cause| self.refuse(role, &region.request(), cause))?;
        self.get(role, region, pages).map_err(|failure| {
            region.unpin();
            self.blame(role, &region.request(), Some(pages), failure)
        })
    }

    /// For a request that has failed before it got to the driver.
    pub(crate) fn refuse(&self, role: Role, request: &Request, cause: Cause) -> Refusal {
        self.blame(role, request, None, cause.into())
    }

    /// The free callback. When this returns, the NIC has lost the pin's memory.
    pub(crate) fn revoke(&self, token: u64) {
        if let Some(watched) = self.watchlist.as_ref().and_then(|list| list.take(token)) {
            life::revoke(&watched);
        }
    }

    pub(crate) fn ever_armed_a_callback(&self) -> bool {
        self.ever_armed.load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn get(&self, role: Role, region: &mut Region, pages: PageRange) -> Result<(), Failure> {
        let (list, arms) = (self.watchlist.as_ref(), role.kind == PinKind::Callback);
        if arms {
            region.watch(list.ok_or(Cause::PinUnsupported)?)?;
        }
        let turn = list
            .filter(|_| self.ever_armed_a_callback())
            .map(Watchlist::turn);
        let got = region.get(pages, turn);
        // The driver's answer to memory that is not its own is the one that surely armed nothing.
        if arms && !got.is_err_and(|it| it.cause == Cause::SpansAllocations) {
            self.ever_armed.store(true, Ordering::Relaxed);
        }
        got
    }

    /// Records why there is no pin. `tried` is what the driver was asked for, if anything.
    #[cold]
    fn blame(
        &self,
        role: Role,
        request: &Request,
        tried: Option<PageRange>,
        failure: Failure,
    ) -> Refusal {
        if role.has_fallback && failure.cause == Cause::PinUnsupported {
            self.ledger.decline(request, failure.cause);
            return Refusal::LeftToFallback;
        } else if self.starts_in_gpu_memory(role, request, tried, failure.cause) {
            return Refusal::Failed(self.ledger.fail(request, Step::Pin, failure));
        } else if role.records_declines {
            self.ledger.decline(request, Cause::NotGpuMemory);
        }
        Refusal::Declined
    }

    /// The driver says `EINVAL` both of memory that is not its own and of a range that leaves its
    /// allocation. A single page cannot do the latter, so pinning the first tells the two apart.
    fn starts_in_gpu_memory(
        &self,
        role: Role,
        request: &Request,
        tried: Option<PageRange>,
        cause: Cause,
    ) -> bool {
        let Some(first) = PageRange::first_of(request.span) else {
            return false;
        };
        if cause == Cause::Revoked || Some(first) == tried {
            return cause != Cause::SpansAllocations;
        }
        let probe = self.get(role, &mut Region::new(&self.ledger, request), first);
        !probe.is_err_and(|failure| failure.cause == Cause::SpansAllocations)
    }
}
