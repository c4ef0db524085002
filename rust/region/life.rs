// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region's life, for pins of both kinds.
//!
//! Two parties move it along: its [`Holder`], one call at a time, and for a callback pin
//! the GPU driver, which calls [`revoke`] whenever it likes. `Documentation/lifetimes.md` has the
//! races, and `runtime/lock.rs` the order of the locks.
//!
//! ```text
//!  get        map           unmap          put
//! ----> Pinned ----> Mapped ------> Pinned ----> Unpinned
//!                                       `------> Orphaned (no put would work)
//!
//! The free callback leads from any of these to Revoked. An orphan waits for that. A
//! persistent one has no callback, and stays listed until the module is unloaded.
//! ```

use super::failure::{Cause, Failure, Step};
use super::ledger::{Account, Entry, Mapping};
use super::range::PageRange;
use super::segment::Segments;
use super::watchlist::{Watched, Watchlist};
use crate::gpu::{DmaMapping, Pin, PinKind};
use crate::runtime::{self, Errno, Lock, PciDevice, Shared, Task};
use core::mem;
use core::ops::DerefMut;

/// How often the put of a callback pin is tried, if it fails for another reason than memory.
const PUT_ATTEMPTS: u32 = 5;

/// Takes a region away from the NIC, and returns when that is done.
#[derive(Clone, Copy)]
pub(crate) struct Revoker {
    pub(crate) revoke: fn(u64),
    pub(crate) id: u64,
}

/// The driver's objects are reached only through this, and so only before [`revoke`] has taken them
/// away. Where there is no callback to exclude, the life's lock is no more than a borrow, and an
/// export may keep mappings of its own.
#[repr(u64)] // so that the pin stays in its place from one state to the next
enum State {
    /// There is no pin yet, or the holder has it in hand for a map or put. Those and the get wait
    /// for the driver's lock, under which [`revoke`] runs, so the life's is not held across them.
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
    /// Listed from the end of the get until both parties have let go.
    pub(super) entry: Entry,
}

impl Life {
    pub(super) fn new(account: Account) -> Self {
        Self {
            state: State::InDriver,
            entry: Entry::unlisted(account),
        }
    }

    pub(super) fn is_unpinned(&self) -> bool {
        matches!(self.state, State::Unpinned)
    }

    /// Takes the pin out for a call into the driver.
    fn take_pin(&mut self) -> Option<Pin> {
        if matches!(self.state, State::Pinned(_)) {
            if let State::Pinned(pin) = mem::replace(&mut self.state, State::InDriver) {
                return Some(pin);
            }
        }
        None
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
    fn unmap(&mut self) {
        if !matches!(self.state, State::Mapped(..)) {
            return;
        }
        if let State::Mapped(pin, mapping, _) = mem::replace(&mut self.state, State::InDriver) {
            if let Err(errno) = mapping.unmap(&pin) {
                self.entry
                    .account
                    .fail(Step::Unmap, Failure::of_driver(errno));
            }
            self.state = State::Pinned(pin);
        }
    }

    fn orphan(&mut self) {
        self.state = State::Orphaned;
        self.entry.orphaned();
    }

    #[cfg(any(test, rs_backend = "dma_buf"))]
    pub(super) fn pin(&self) -> Result<&Pin, Cause> {
        match &self.state {
            State::Pinned(pin) => Ok(pin),
            _ => Err(Cause::OutOfOrder),
        }
    }
}

/// The free callback's part. The driver frees the pin and its mapping when this returns.
pub(super) fn revoke(watched: &Watched) {
    let _revocation = watched.revocation.lock();
    let mut life = watched.life.lock();
    let previous = mem::replace(&mut life.state, State::Revoked(Task::current()));
    life.entry.revoked();
    drop(life);

    // In any other state the holder may be waiting for the driver's lock, with the very lock that
    // the revoker would wait for. And in no other is there anything to take from the NIC.
    if let State::Mapped(_, _, revoker) = previous {
        (revoker.revoke)(revoker.id);
    }
}

/// A callback pin's life, and its place on the watchlist.
pub(super) struct Watch {
    life: Shared<Life>,
    revocation: Shared<()>,
    list: Watchlist,
    token: u64,
}

impl Watch {
    pub(super) fn new(list: &Watchlist, account: Account) -> Result<Self, Cause> {
        let life = Shared::new(Life::new(account), Lock::Life).map_err(|_| Cause::NoMemory)?;
        let revocation = Shared::new((), Lock::Revocation).map_err(|_| Cause::NoMemory)?;
        Ok(Self {
            token: list.add(&life, &revocation)?,
            list: list.clone(),
            life,
            revocation,
        })
    }
}

/// A way to have a life to oneself.
pub(super) trait Access {
    fn lock(&mut self) -> impl DerefMut<Target = Life>;
}

impl Access for &mut Life {
    fn lock(&mut self) -> impl DerefMut<Target = Life> {
        &mut **self
    }
}

impl Access for &Shared<Life> {
    fn lock(&mut self) -> impl DerefMut<Target = Life> {
        Shared::lock(self)
    }
}

/// The backend's side of a life, for the length of one step.
pub(super) struct Holder<'a, A> {
    life: A,
    watch: Option<&'a Watch>,
}

impl<'a> Holder<'a, &'a mut Life> {
    pub(super) fn alone(life: &'a mut Life) -> Self {
        Self { life, watch: None }
    }
}

impl<'a> Holder<'a, &'a Shared<Life>> {
    pub(super) fn watched(watch: &'a Watch) -> Self {
        Self {
            life: &watch.life,
            watch: Some(watch),
        }
    }
}

impl<A: Access> Holder<'_, A> {
    #[inline(always)]
    pub(super) fn with_account<T>(&mut self, read: impl FnOnce(&Account) -> T) -> T {
        read(&self.life.lock().entry.account)
    }

    #[inline(always)]
    pub(super) fn get(&mut self, pages: PageRange, turn: impl Sized) -> Result<(), Failure> {
        let (start, len) = (pages.start(), pages.len());
        let (kind, pin) = match self.watch {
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
        Ok(life.entry.list(kind, len)?)
    }

    #[inline(always)]
    pub(super) fn map(
        &mut self,
        device: Option<PciDevice>,
        revoker: Revoker,
        describe: impl FnOnce(Segments<'_>) -> Result<(), Errno>,
    ) -> Result<(), Failure> {
        let device = device.ok_or(Cause::NotPci)?;
        let address = device.address();
        let mut life = self.life.lock();
        let Some(pin) = life.take_pin() else {
            life.check_not_revoked()?;
            return Err(Cause::OutOfOrder.into());
        };
        drop(life);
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
        let described = Segments::of(&mapping).and_then(
            #[inline(always)]
            |segments| {
                let count = segments.len();
                describe(segments).map_err(|_| Cause::NoMemory)?;
                Ok(count)
            },
        );
        life.state = State::Mapped(pin, mapping, revoker);
        let segments = described.inspect_err(|_| life.unmap())?;
        life.entry.mapped(Mapping {
            device: address,
            segments,
        });
        Ok(())
    }

    #[inline(always)]
    pub(super) fn unmap(&mut self) {
        self.life.lock().unmap();
    }

    #[inline(always)]
    pub(super) fn unpin(&mut self) {
        self.unmap();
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
    #[inline(always)]
    fn put(&mut self, last_attempt: bool) -> Result<(), Errno> {
        let _turn = self.watch.map(|watch| watch.list.turn());
        let mut life = self.life.lock();
        let Some(pin) = life.take_pin() else {
            return Ok(());
        };
        // From elsewhere the driver would not find a callback pin, and still report success.
        if self.watch.is_some() && !life.entry.account.request.process.is_current() {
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
        // The driver has dropped a persistent pin's reference to the GPU, whatever the error. A
        // second put would drop another user's.
        if self.watch.is_some() && (errno == Errno::ENOMEM || !last_attempt) {
            life.state = State::Pinned(pin);
            return Err(errno);
        }
        life.entry
            .account
            .fail(Step::Unpin, Failure::of_driver(errno));
        life.orphan();
        if self.watch.is_none() {
            // The pin has no pointer into this module, and ends when the GPU shuts down.
            life.entry.abandon();
        }
        Ok(())
    }

    /// Undoes what is left, and sees that the free callback is done with the region or can be.
    #[inline(always)]
    pub(super) fn finish(&mut self) {
        self.unpin();
        let Some(watch) = self.watch else {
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
