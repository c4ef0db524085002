// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A callback pin, as its user holds it.

use super::entry::{CallbackEntry, PinState, State};
use super::table::CallbackTable;
use crate::gpu::nv_p2p::RawTable;
use crate::gpu::own_mapping::OwnMapping;
use crate::gpu::page_table::{copy_physical_addresses, location_of};
use crate::gpu::put_lock::PutLock;
use crate::gpu::range::PageRange;
use crate::runtime::{task, Arc, Array, Errno, Invalidator, LockClass, Mutex, MutexGuard};
use crate::stats::{Cause, Failure, MappingInfo, PinKind, Recorder, Step};
use core::mem;

/// How often a put is tried, if it fails for another reason than memory.
const PUT_ATTEMPTS: u32 = 5;

/// GPU pages that stay pinned until this is dropped or the program frees them. It has at most one
/// mapping.
///
/// # Invariants
///
/// `token` is the data of the pin's free callback, and leads to `entry` in `callbacks` until that
/// callback comes or this is dropped.
pub(crate) struct CallbackPin {
    entry: Arc<CallbackEntry>,
    callbacks: Arc<CallbackTable>,
    token: u64,
    pages: PageRange,
    /// The process that made the pin.
    tgid: Option<i32>,
    was_put: bool,
    /// The put left the pin to its free callback.
    is_orphan: bool,
}

impl CallbackPin {
    /// The first half of a pin of the current process. The callback is armed before the get, as it
    /// may come even before the get returns.
    pub(in crate::gpu) fn arm(
        callbacks: &Arc<CallbackTable>,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<Self, Cause> {
        let state = PinState {
            state: State::InDriver,
            mapping: None,
            invalidator: None,
            listing: None,
            recorder: recorder.clone(),
        };
        let entry = Mutex::new(state, LockClass::Pin).and_then(Arc::new);
        let entry = entry.map_err(|_| Cause::NoMemory)?;
        Ok(Self {
            token: callbacks.arm(entry.clone())?,
            entry,
            callbacks: callbacks.clone(),
            pages,
            tgid: task::live_tgid(),
            was_put: false,
            is_orphan: false,
        })
    }

    pub(in crate::gpu) fn token(&self) -> u64 {
        self.token
    }

    /// The second half.
    ///
    /// # Safety
    ///
    /// `table` must be of the pin's pages, from the only get with its token. After an error the pin
    /// must only be dropped.
    pub(in crate::gpu) unsafe fn adopt(&self, table: RawTable) -> Result<(), Failure> {
        let mut pin = self.lock_unrevoked()?;
        // SAFETY: The free callback has not come, and cannot return while we hold the `Pin` lock.
        let checked = unsafe { table.check() };
        // INVARIANT: The table is live, and the pin is used only if the check passed.
        pin.state = State::Pinned(table);
        checked
    }

    /// Lists the pin's request among the live regions, until the pin has ended and this is dropped.
    pub(crate) fn list(&self) -> Result<(), Cause> {
        let mut pin = self.lock_unrevoked()?;
        let State::Pinned(table) = &pin.state else {
            return Err(Cause::OutOfOrder);
        };
        // SAFETY: By the invariant of `State`, the table is live and has passed its check.
        let location = unsafe { location_of(table) };
        pin.listing = Some(
            pin.recorder
                .list(PinKind::Callback, self.pages.into(), location)?,
        );
        Ok(())
    }

    pub(in crate::gpu) fn pages(&self) -> PageRange {
        self.pages
    }

    /// A copy, which is stale as soon as the pin is revoked.
    pub(in crate::gpu) fn physical_addresses(&self) -> Result<Array<u64>, Cause> {
        let mut copy = self.pages.zero_for_each_page()?;
        let pin = self.lock_unrevoked()?;
        let State::Pinned(table) = &pin.state else {
            return Err(Cause::OutOfOrder);
        };
        // SAFETY: By the invariant of `State`, the table is live and has passed its check.
        unsafe { copy_physical_addresses(table, &mut copy) }?;
        Ok(copy)
    }

    /// Takes over a mapping of this pin, unless the memory has been freed. From here until
    /// [`Self::unmap`] the NIC may use the addresses, and a free calls `invalidator` first.
    pub(crate) fn hand_to_nic(
        &self,
        mapping: OwnMapping,
        invalidator: Invalidator,
        info: MappingInfo,
    ) -> Result<(), Cause> {
        let mut pin = self.lock_unrevoked()?;
        if !matches!(pin.state, State::Pinned(_)) || pin.mapping.is_some() {
            return Err(Cause::OutOfOrder);
        }
        pin.mapping = Some(mapping);
        pin.invalidator = Some(invalidator);
        if let Some(listing) = &pin.listing {
            listing.add_mapping(info);
        }
        Ok(())
    }

    /// Ends the mapping, if there is one. The NIC must have stopped using it. Returns whether there
    /// is a pin left to put.
    pub(crate) fn unmap(&self) -> bool {
        let mut pin = self.entry.lock();
        pin.unmap();
        matches!(pin.state, State::Pinned(_))
    }

    /// Keeps the free callback waiting, with the RM lock held, until the guard is dropped.
    fn lock_unrevoked(&self) -> Result<MutexGuard<'_, PinState>, Cause> {
        let pin = self.entry.lock();
        match pin.state {
            State::Revoked => Err(Cause::Revoked),
            _ => Ok(pin),
        }
    }

    /// Ends the mapping and the pin, if they are still there.
    pub(crate) fn put(&mut self) {
        // An invalidation may call this under the RM lock, and must not wait for `PutLock` there.
        if mem::replace(&mut self.was_put, true) || !self.unmap() {
            return;
        }
        let mut attempts_left = PUT_ATTEMPTS;
        self.is_orphan = loop {
            attempts_left = attempts_left.saturating_sub(1);
            match self.try_put(attempts_left == 0) {
                Ok(is_orphan) => break is_orphan,
                Err(_) => task::back_off(),
            }
        };
    }

    /// Returns whether the pin is now an orphan. An error means that the state is `Pinned` again,
    /// for another attempt.
    fn try_put(&self, is_last_attempt: bool) -> Result<bool, Errno> {
        let _put_lock = PutLock::for_put();
        let mut pin = self.entry.lock();
        let Some(mut table) = pin.take_table() else {
            return Ok(false);
        };
        // RM looks only among the current process's pins, and reports success if it finds none.
        if self.tgid.is_none() || self.tgid != task::live_tgid() {
            pin.orphan();
            return Ok(true);
        }
        drop(pin);
        // SAFETY: The table was live after we took `PutLock`, which excludes this module's gets.
        let result = unsafe { table.put() };

        let Ok(mut pin) = self.lock_unrevoked() else {
            return Ok(false);
        };
        match result {
            Ok(()) => pin.state = State::Unpinned,
            Err(errno) if errno == Errno::ENOMEM || !is_last_attempt => {
                // INVARIANT: The put failed and the free callback has not come, so it is live.
                pin.state = State::Pinned(table);
                return Err(errno);
            }
            Err(errno) => {
                pin.recorder.fail(Step::Unpin, Failure::of_driver(errno));
                pin.orphan();
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Drop for CallbackPin {
    fn drop(&mut self) {
        self.put();
        // An orphan's entry stays armed, for the free callback.
        if !self.is_orphan {
            self.callbacks.disarm(self.token);
        }
    }
}
