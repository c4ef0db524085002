// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region's life, for pins of both kinds.
//!
//! Two parties move it along: the [`Region`]'s holder, one call at a time, and for a callback pin
//! the GPU driver, which calls [`revoke`] whenever it likes. `Documentation/lifetimes.md` has the
//! races, and `runtime/lock.rs` the order of the locks.
//!
//! ```text
//!  get        map           unmap          put
//! ----> Pinned ----> Mapped ------> Pinned ----> Unpinned
//!                                       `------> Orphaned (no put would work)
//!
//! The free callback leads from any of these to Revoked. An orphan waits for that, and so a
//! persistent one stays for ever.
//! ```

use super::failure::{Cause, Failure, Step};
use super::home::Home;
use super::ledger::{Account, Entry, Ledger, Mapping, Request};
use super::range::PageRange;
use super::segment::Segments;
use super::watchlist::{Watched, Watchlist};
use crate::gpu::{DmaMapping, Pin, PinKind};
use crate::runtime::{self, Errno, Lock, ModuleRef, PciDevice, Shared, Task};
use core::mem;

/// How often the put of a callback pin is tried, if it fails for another reason than memory.
const PUT_ATTEMPTS: u32 = 5;

/// Takes a region away from the NIC, and returns when that is done.
#[derive(Clone, Copy)]
pub(crate) struct Revoker {
    pub(crate) revoke: fn(u64),
    pub(crate) id: u64,
}

/// The driver's objects are reached only through this, and so only before [`revoke`] has taken them
/// away. Where there is no callback to exclude, the life's lock is no more than a borrow.
#[repr(u64)] // so that the pin stays in its place from one state to the next
enum State {
    /// The holder is in a get, map or put, with the pin in hand. Those wait for the driver's lock,
    /// under which [`revoke`] runs, so the life's lock is not held across them.
    InDriver,
    Pinned(Pin),
    /// The only state in which a NIC may have the addresses.
    Mapped(Pin, DmaMapping, Revoker),
    /// The pin is alive, and is left to its free callback if it has one.
    Orphaned,
    Unpinned,
    /// By a callback in this task, which may not have returned yet.
    Revoked(Task),
}

pub(super) struct Life {
    state: State,
    /// From the end of the get until both parties have let go.
    entry: Option<Entry>,
}

impl Life {
    fn new() -> Self {
        Self {
            state: State::InDriver,
            entry: None,
        }
    }

    /// Takes the pin out for a call into the driver.
    fn take_pin(&mut self) -> Result<Pin, Cause> {
        if matches!(self.state, State::Pinned(_)) {
            if let State::Pinned(pin) = mem::replace(&mut self.state, State::InDriver) {
                return Ok(pin);
            }
        }
        self.check_not_revoked().and(Err(Cause::OutOfOrder))
    }

    /// Comes first after each call into the driver, whose results may be freed already.
    fn check_not_revoked(&self) -> Result<(), Cause> {
        match self.state {
            State::Revoked(_) => Err(Cause::Revoked),
            _ => Ok(()),
        }
    }

    /// Runs under the life's lock, which keeps the driver from freeing the mapping meanwhile.
    #[inline(always)]
    fn unmap(&mut self, account: &Account) {
        if !matches!(self.state, State::Mapped(..)) {
            return;
        }
        if let State::Mapped(pin, mapping, _) = mem::replace(&mut self.state, State::InDriver) {
            if let Err(errno) = mapping.unmap(&pin) {
                account.fail(Step::Unmap, Failure::of_driver(errno));
            }
            self.state = State::Pinned(pin);
        }
    }

    fn orphan(&mut self) {
        self.state = State::Orphaned;
        self.entry.iter().for_each(Entry::orphaned);
    }
}

/// The free callback's part. The driver frees the pin and its mapping when this returns.
pub(super) fn revoke(watched: &Watched) {
    let _revocation = watched.revocation.lock();
    let mut life = watched.life.lock();
    let previous = mem::replace(&mut life.state, State::Revoked(Task::current()));
    life.entry.iter().for_each(Entry::revoked);
    drop(life);

    // In any other state the holder may be waiting for the driver's lock, with the very lock that
    // the revoker would wait for. And in no other is there anything to take from the NIC.
    if let State::Mapped(_, _, revoker) = previous {
        (revoker.revoke)(revoker.id);
    }
}

/// A callback pin's place on the watchlist.
struct Watch {
    list: Watchlist,
    token: u64,
    revocation: Shared<()>,
}

/// Pinned GPU memory. Dropping it undoes whatever is left.
pub(crate) struct Region {
    /// Shared with the free callback, if there is one.
    life: Home<Life>,
    watch: Option<Watch>,
    pub(super) account: Account,
}

impl Region {
    /// It has no pin yet, so that it can be put in its place first. Moving it costs a tenth of a
    /// registration.
    #[inline(always)]
    pub(crate) fn new(ledger: &Ledger, request: &Request) -> Self {
        Self {
            life: Home::Own(Life::new()),
            watch: None,
            account: Account {
                ledger: ledger.clone(),
                request: *request,
            },
        }
    }

    /// Has the pin that is yet to be made be a callback pin.
    pub(super) fn watch(&mut self, list: &Watchlist) -> Result<(), Cause> {
        let life = Shared::new(Life::new(), Lock::Life).map_err(|_| Cause::NoMemory)?;
        let revocation = Shared::new((), Lock::Revocation).map_err(|_| Cause::NoMemory)?;
        self.watch = Some(Watch {
            token: list.add(&life, &revocation)?,
            list: list.clone(),
            revocation,
        });
        self.life = Home::Shared(life);
        Ok(())
    }

    /// Makes the pin, in the caller's `turn`.
    #[inline(always)]
    pub(super) fn get(&mut self, pages: PageRange, turn: impl Sized) -> Result<(), Failure> {
        let (start, len) = (pages.start(), pages.len());
        let (kind, pin) = match &self.watch {
            None => (PinKind::Persistent, Pin::persistent(start, len)),
            Some(Watch { list, token, .. }) => (
                PinKind::Callback,
                Pin::with_callback(start, len, list.on_free, *token),
            ),
        };
        drop(turn);
        let pin = pin.map_err(Failure::of_pin)?;

        let mut life = self.life.lock();
        life.check_not_revoked()?;
        let checked = pin.check();
        life.state = State::Pinned(pin);
        checked?;
        life.entry = Some(self.account.open(kind, len)?);
        Ok(())
    }

    /// Maps the region for `device`, and has `describe` turn its segments into what the backend
    /// hands on. `device` is `None` for a NIC that is not on PCI.
    ///
    /// `revoker` may be called from the moment that this succeeds, until the region has been
    /// dropped. A failure leaves the region as it was.
    pub(crate) fn map<T>(
        &mut self,
        device: Option<PciDevice>,
        revoker: Revoker,
        describe: impl FnOnce(Segments<'_>) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        self.try_map(device, revoker, describe)
            .map_err(|failure| self.account.fail(Step::Map, failure))
    }

    fn try_map<T>(
        &mut self,
        device: Option<PciDevice>,
        revoker: Revoker,
        describe: impl FnOnce(Segments<'_>) -> Result<T, Errno>,
    ) -> Result<T, Failure> {
        let device = device.ok_or(Cause::NotPci)?;
        let address = device.address();
        let pin = self.life.lock().take_pin()?;
        let mapped = pin.map(device);

        let mut life = self.life.lock();
        life.check_not_revoked()?;
        let mapping = match mapped {
            Ok(mapping) => mapping,
            Err(errno) => {
                life.state = State::Pinned(pin);
                return Err(Failure::of_map(errno));
            }
        };
        let described = mapping
            .addresses()
            .map_err(Failure::from)
            .and_then(|addresses| {
                let segments = Segments::merge(addresses)?;
                Ok((
                    segments.len(),
                    describe(segments).map_err(|_| Cause::NoMemory)?,
                ))
            });
        life.state = State::Mapped(pin, mapping, revoker);
        let (segments, description) = described.inspect_err(|_| life.unmap(&self.account))?;
        if let Some(entry) = &life.entry {
            entry.mapped(Mapping {
                device: address,
                segments,
            });
        }
        Ok(description)
    }

    /// Ends the mapping, if there is one. The NIC must have stopped using it.
    pub(crate) fn unmap(&mut self) {
        self.life.lock().unmap(&self.account);
    }

    /// Ends the mapping and the pin, if they are still there. This may be called from within the
    /// revoker.
    pub(crate) fn unpin(&mut self) {
        if matches!(self.life.lock().state, State::Mapped(..)) {
            self.unmap();
        }
        let mut attempts_left = PUT_ATTEMPTS;
        // Looking first keeps a revoker, which holds the driver's lock, from waiting for its turn.
        while matches!(self.life.lock().state, State::Pinned(_)) {
            attempts_left = attempts_left.saturating_sub(1);
            if self.put(attempts_left == 0).is_err() {
                runtime::back_off();
            }
        }
    }

    /// An error means that the pin is back in place, for another attempt.
    fn put(&mut self, last_attempt: bool) -> Result<(), Errno> {
        let _turn = self.watch.as_ref().map(|watch| watch.list.turn());
        let mut life = self.life.lock();
        let Ok(pin) = life.take_pin() else {
            return Ok(());
        };
        // From elsewhere the driver would not find a callback pin, and still report success.
        if self.watch.is_some() && !self.account.request.process.is_current() {
            life.orphan();
            return Ok(());
        }
        drop(life);
        let result = pin.put();

        let mut life = self.life.lock();
        if life.check_not_revoked().is_err() {
            return Ok(());
        }
        life.state = State::Unpinned;
        let Err((pin, errno)) = result else {
            return Ok(());
        };
        // After any other error than this, the driver has dropped a persistent pin's reference to
        // the GPU, and a second put would drop somebody else's.
        if errno == Errno::ENOMEM || (self.watch.is_some() && !last_attempt) {
            life.state = State::Pinned(pin);
            return Err(errno);
        }
        self.account.fail(Step::Unpin, Failure::of_driver(errno));
        life.orphan();
        if self.watch.is_none() {
            // The watchlist keeps these for a callback pin. This one has nothing to wait for.
            mem::forget((life.entry.take(), ModuleRef::get()));
        }
        Ok(())
    }

    /// Undoes what is left, and sees that the free callback is done with the region or can be.
    fn finish(&mut self) {
        self.unpin();
        let Some(watch) = &self.watch else {
            return;
        };
        let is_inside_callback = match self.life.lock().state {
            State::Orphaned => return,
            State::Revoked(task) => task == Task::current(),
            _ => false,
        };
        // Once this returns, the peer-memory core clears what a running revoker would still read.
        if !is_inside_callback {
            drop(watch.revocation.lock());
        }
        watch.list.take(watch.token);
    }
}

/// For a holder that keeps mappings of its own. Only a persistent pin allows that, as no free
/// callback could find them.
#[cfg(any(test, rs_backend = "dma_buf"))]
impl Region {
    pub(super) fn with_pin<T>(&mut self, call: impl FnOnce(&Pin) -> T) -> Result<T, Cause> {
        if self.watch.is_some() {
            return Err(Cause::PinUnsupported);
        }
        let pin = self.life.lock().take_pin()?;
        let result = call(&pin);
        self.life.lock().state = State::Pinned(pin);
        Ok(result)
    }

    pub(super) fn with_entry(&mut self, update: impl FnOnce(&Entry)) {
        if let Some(entry) = &self.life.lock().entry {
            update(entry);
        }
    }
}

impl Drop for Region {
    #[inline(always)]
    fn drop(&mut self) {
        if self.watch.is_some() || !matches!(self.life.lock().state, State::Unpinned) {
            self.finish();
        }
    }
}
