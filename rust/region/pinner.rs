// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns requests into regions, or works out whose fault it is that it cannot.

use super::failure::{Cause, Failure, Step};
use super::life::{self, Region};
use super::range::PageRange;
use super::watchlist::Watchlist;
use super::{Ledger, Request};
use crate::gpu::{FreeCallback, PinKind};
use crate::runtime::Errno;

/// Why a request got no region. Either way, nothing is held.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    /// The range is left to others.
    Declined,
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
}

impl Pinner {
    /// `on_free` must lead to [`Pinner::revoke`].
    pub(crate) fn new(ledger: Ledger, on_free: FreeCallback) -> Result<Self, Errno> {
        Ok(Self {
            ledger,
            watchlist: Some(Watchlist::new(on_free)?),
        })
    }

    /// One that makes no callback pins, and so need not order its pins at all.
    #[cfg(any(test, rs_backend = "dma_buf"))]
    pub(crate) fn persistent_only(ledger: Ledger) -> Self {
        Self {
            ledger,
            watchlist: None,
        }
    }

    /// Pins the GPU pages under `request`, which must be the current process's.
    pub(crate) fn pin(&self, role: Role, request: &Request) -> Result<Region, Refusal> {
        let pages = PageRange::covering(request.span)
            .map_err(|cause| self.refuse(role, request, None, cause.into()))?;
        self.region(role, request, pages)
            .map_err(|failure| self.refuse(role, request, Some(pages), failure))
    }

    /// The free callback. When this returns, the NIC has lost the pin's memory.
    pub(crate) fn revoke(&self, token: u64) {
        if let Some(watched) = self.watchlist.as_ref().and_then(|list| list.take(token)) {
            life::revoke(&watched);
        }
    }

    pub(crate) fn ever_armed_a_callback(&self) -> bool {
        self.watchlist.as_ref().is_some_and(Watchlist::was_used)
    }

    fn region(&self, role: Role, request: &Request, pages: PageRange) -> Result<Region, Failure> {
        Region::new(
            &self.ledger,
            self.watchlist.as_ref(),
            role.kind,
            request,
            pages,
        )
    }

    /// Records why there is no region. `tried` is what the driver was asked for, if anything.
    #[cold]
    fn refuse(
        &self,
        role: Role,
        request: &Request,
        tried: Option<PageRange>,
        failure: Failure,
    ) -> Refusal {
        if role.has_fallback && failure.cause == Cause::PinUnsupported {
            self.ledger.decline(request, failure.cause);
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
        let probe = self.region(role, request, first);
        !probe.is_err_and(|failure| failure.cause == Cause::SpansAllocations)
    }
}
