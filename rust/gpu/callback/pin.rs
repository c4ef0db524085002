// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A callback pin, as its user holds it.

use super::entry::{CallbackEntry, PinState, State};
use super::table::CallbackTable;
use crate::gpu::nv_p2p::RawTable;
use crate::runtime::{task, Arc, Errno, Invalidator, LockClass, Mutex, MutexGuard, PciDevice};
use crate::stats::{Cause, Failure, MappingInfo, PinKind, Recorder, RegionState, Step};

/// How often a put is tried, if it fails for another reason than memory.
const PUT_ATTEMPTS: u32 = 5;

/// GPU pages that stay pinned until this is dropped or the program frees them. It has at most one
/// mapping, which is reached through a [`CallbackGuard`].
///
/// # Invariants
///
/// `token` is the data of the pin's free callback, and leads to `entry` in `callbacks` until that
/// callback comes or this is dropped.
pub(crate) struct CallbackPin {
    entry: Arc<CallbackEntry>,
    callbacks: Arc<CallbackTable>,
    token: u64,
    /// The process that made the pin.
    tgid: Option<i32>,
}

impl CallbackPin {
    /// The first half of a pin of the current process. The callback is armed before the get, as it
    /// may come even before the get returns.
    pub(in crate::gpu) fn arm(
        callbacks: &Arc<CallbackTable>,
        recorder: &Recorder,
    ) -> Result<Self, Cause> {
        let state = PinState {
            state: State::InDriver,
            device: None,
            listing: None,
            recorder: recorder.clone(),
        };
        let entry = Mutex::new(state, LockClass::Pin).and_then(Arc::new);
        let entry = entry.map_err(|_| Cause::NoMemory)?;
        Ok(Self {
            token: callbacks.arm(entry.clone())?,
            entry,
            callbacks: callbacks.clone(),
            tgid: task::live_tgid(),
        })
    }

    pub(in crate::gpu) fn token(&self) -> u64 {
        self.token
    }

    /// The second half.
    ///
    /// # Safety
    ///
    /// `table` must be from the only get with this pin's token. After an error the pin must only be
    /// dropped.
    pub(in crate::gpu) unsafe fn adopt(&self, table: RawTable) -> Result<(), Failure> {
        let mut pin = self.lock_unrevoked()?;
        // SAFETY: The free callback has not come, and cannot return while we hold the `Pin` lock.
        let checked = unsafe { table.check() };
        // INVARIANT: The table is live, and the pin is used only if the check passed.
        pin.state = State::Pinned(table);
        checked
    }

    /// Lists the pin's request among the live regions, until the pin has ended and this is dropped.
    pub(crate) fn list(&self, pinned_bytes: u64) -> Result<(), Cause> {
        let mut pin = self.lock_unrevoked()?;
        pin.listing = Some(pin.recorder.list(PinKind::Callback, pinned_bytes)?);
        Ok(())
    }

    /// Keeps the free callback waiting, with the RM lock held, until the guard is dropped.
    pub(crate) fn lock(&self) -> CallbackGuard<'_> {
        CallbackGuard(self.entry.lock())
    }

    fn lock_unrevoked(&self) -> Result<MutexGuard<'_, PinState>, Cause> {
        let pin = self.entry.lock();
        match pin.is_revoked() {
            true => Err(Cause::Revoked),
            false => Ok(pin),
        }
    }

    /// Maps the pages for `device`. Until the unmap, a free calls `invalidator` first.
    pub(crate) fn map(
        &mut self,
        device: PciDevice,
        invalidator: Invalidator,
    ) -> Result<CallbackGuard<'_>, Failure> {
        let mut guard = self.lock_unrevoked()?;
        let table = guard.take_table().ok_or(Cause::OutOfOrder)?;
        guard.device = Some(device.clone());
        drop(guard);
        // SAFETY: NOT GUARANTEED. The table has passed its check and was live a moment ago, but the
        // program may free the memory now. `nvidia_p2p_dma_map_pages` uses the table outside the RM
        // lock, and would then use it after its free. No caller can prevent that, since a free
        // callback that waited for this call would deadlock on the RM lock. See "A free during the
        // map" in `Documentation/lifetimes.md`.
        let mapped = unsafe { table.map(device) };

        let mut guard = self.lock_unrevoked()?;
        // INVARIANT: The free callback has not come, so the table is still live.
        match mapped {
            Ok(mapping) => guard.state = State::Mapped(table, mapping, invalidator),
            Err(error) => {
                guard.state = State::Pinned(table);
                return Err(error);
            }
        }
        Ok(CallbackGuard(guard))
    }

    /// Ends the mapping and the pin, if they are still there.
    pub(crate) fn put(&mut self) {
        let mut attempts_left = PUT_ATTEMPTS;
        // An invalidation may call this under the RM lock, and must not wait for `put_lock` there.
        while self.entry.lock().unmap() {
            attempts_left = attempts_left.saturating_sub(1);
            match self.try_put(attempts_left == 0) {
                Ok(()) => return,
                Err(_) => task::back_off(),
            }
        }
    }

    /// An error means that the state is `Pinned` again, for another attempt.
    fn try_put(&mut self, is_last_attempt: bool) -> Result<(), Errno> {
        let _put_lock = self.callbacks.put_lock.lock();
        let mut pin = self.entry.lock();
        let Some(mut table) = pin.take_table() else {
            return Ok(());
        };
        // RM looks only among the current process's pins, and reports success if it finds none.
        if self.tgid.is_none() || self.tgid != task::live_tgid() {
            pin.state = State::Orphaned;
            pin.show(RegionState::Orphaned);
            return Ok(());
        }
        drop(pin);
        // SAFETY: The table was live after we took `put_lock`, which excludes this module's gets.
        let result = unsafe { table.put() };

        let Ok(mut pin) = self.lock_unrevoked() else {
            return Ok(());
        };
        match result {
            Ok(()) => pin.state = State::Unpinned,
            Err(errno) if errno == Errno::ENOMEM || !is_last_attempt => {
                // INVARIANT: The put failed and the free callback has not come, so it is live.
                pin.state = State::Pinned(table);
                return Err(errno);
            }
            Err(errno) => {
                pin.state = State::Orphaned;
                pin.recorder.fail(Step::Unpin, Failure::of_driver(errno));
                pin.show(RegionState::Orphaned);
            }
        }
        Ok(())
    }
}

impl Drop for CallbackPin {
    fn drop(&mut self) {
        self.put();
        // An orphan's entry stays armed, for the free callback.
        if !matches!(self.entry.lock().state, State::Orphaned) {
            self.callbacks.disarm(self.token);
        }
    }
}

/// The `Pin` lock of a [`CallbackPin`].
pub(crate) struct CallbackGuard<'pin>(MutexGuard<'pin, PinState>);

impl CallbackGuard<'_> {
    pub(crate) fn addresses(&self) -> Result<&[u64], Failure> {
        match &self.0.state {
            // SAFETY: By the invariant of `State`, the mapping is this table's, and the table is
            // live for as long as the result borrows the guard.
            State::Mapped(table, mapping, _) => unsafe { table.addresses(mapping) },
            _ => Err(Cause::OutOfOrder.into()),
        }
    }

    pub(crate) fn add_mapping(&self, info: MappingInfo) {
        if let Some(listing) = &self.0.listing {
            listing.add_mapping(info);
        }
    }

    pub(crate) fn unmap(&mut self) {
        self.0.unmap();
    }
}
