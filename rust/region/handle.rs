// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region as a backend holds it. `life.rs` has what each step does.

use super::failure::{Cause, Failure, Step};
use super::ledger::{Account, Ledger, Request};
use super::life::{Holder, Life, Revoker, Watch};
use super::range::PageRange;
use super::segment::Segments;
use super::watchlist::Watchlist;
use crate::runtime::{Errno, PciDevice};

/// Where a life is kept. It needs a lock and an allocation only if a free callback can reach it.
enum Home {
    Own(Life),
    Watched(Watch),
}

/// Pinned GPU memory. Dropping it undoes whatever is left.
pub(crate) struct Region(Home);

/// Takes one of [`Holder`]'s steps. Each is compiled once for each home, so a persistent pin pays
/// nothing for the free callback.
macro_rules! as_holder {
    ($region:ident.$step:ident($($argument:expr),*)) => {
        match &mut $region.0 {
            Home::Own(life) => Holder::alone(life).$step($($argument),*),
            Home::Watched(watch) => {
                out_of_line(|| Holder::watched(watch).$step($($argument),*))
            }
        }
    };
}

/// Keeps the registers and the stack that `work` needs out of its caller.
#[inline(never)]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Region {
    /// It has no pin yet, so that it can be put in its place first. Moving it costs a tenth of a
    /// registration.
    #[inline(always)]
    pub(crate) fn new(ledger: &Ledger, request: &Request) -> Self {
        Self(Home::Own(Life::new(Account {
            ledger: ledger.clone(),
            request: *request,
        })))
    }

    #[inline(always)]
    pub(super) fn request(&mut self) -> Request {
        as_holder!(self.with_account(|account| account.request))
    }

    pub(super) fn account(&mut self) -> Account {
        as_holder!(self.with_account(Account::clone))
    }

    /// Records a failure, and returns its errno.
    #[cold]
    pub(super) fn fail(&mut self, step: Step, failure: Failure) -> Errno {
        as_holder!(self.with_account(|account| account.fail(step, failure)))
    }

    /// Has the pin that is yet to be made be a callback pin.
    pub(super) fn watch(&mut self, list: &Watchlist) -> Result<(), Cause> {
        self.0 = Home::Watched(Watch::new(list, self.account())?);
        Ok(())
    }

    /// Makes the pin, in the caller's `turn`.
    #[inline(always)]
    pub(super) fn get(&mut self, pages: PageRange, turn: impl Sized) -> Result<(), Failure> {
        as_holder!(self.get(pages, turn))
    }

    /// Maps the region for `device`, and hands its segments to `describe`. `device` is `None` for
    /// a NIC that is not on PCI.
    ///
    /// `revoker` may be called from the moment that this succeeds, until the region has been
    /// dropped. A failure leaves the region as it was.
    pub(crate) fn map(
        &mut self,
        device: Option<PciDevice>,
        revoker: Revoker,
        describe: impl FnOnce(Segments<'_>) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        as_holder!(self.map(device, revoker, describe))
            .map_err(|failure| self.fail(Step::Map, failure))
    }

    /// Ends the mapping, if there is one. The NIC must have stopped using it.
    pub(crate) fn unmap(&mut self) {
        as_holder!(self.unmap());
    }

    /// Ends the mapping and the pin, if they are still there. This may be called from within the
    /// revoker.
    pub(crate) fn unpin(&mut self) {
        as_holder!(self.unpin());
    }

    /// For a holder that keeps mappings of its own. Only a persistent pin allows that, as no free
    /// callback could find them.
    #[cfg(any(test, rs_backend = "dma_buf"))]
    pub(super) fn own_life(&self) -> Result<&Life, Cause> {
        match &self.0 {
            Home::Own(life) => Ok(life),
            Home::Watched(_) => Err(Cause::PinUnsupported),
        }
    }
}

impl Drop for Region {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(&self.0, Home::Own(life) if life.is_unpinned()) {
            out_of_line(|| as_holder!(self.finish()));
        }
    }
}
