// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The state that a callback pin shares with its free callback.
//!
//! ```text
//!  get          put
//! ----> Pinned ----> Unpinned
//!           `------> Orphaned
//!
//! The free callback leads from any state to Revoked.
//! ```

use crate::gpu::nv_p2p::RawTable;
use crate::gpu::own_mapping::OwnMapping;
use crate::runtime::{Invalidator, Mutex};
use crate::stats::{Listing, Recorder, RegionState};
use core::mem;

/// # Invariants
///
/// A table in here is live while the `Pin` lock is held, since the free callback takes that lock to
/// remove it. It is a callback pin's, and has passed its check unless the pin is still being made.
pub(super) enum State {
    /// A get or a put is running. Those wait for the RM lock, under which the free callback waits
    /// for the `Pin` lock, so the caller has the table and has unlocked.
    InDriver,
    Pinned(RawTable),
    /// The put failed, or would not have worked. The pin waits for its free callback.
    Orphaned,
    Unpinned,
    Revoked,
}

/// What the `Pin` lock protects.
pub(super) struct PinState {
    pub(super) state: State,
    pub(super) mapping: Option<OwnMapping>,
    /// There is one exactly while a NIC may have the mapping's addresses, and no invalidation has
    /// begun.
    pub(super) invalidator: Option<Invalidator>,
    /// `None` for a probe.
    pub(super) listing: Option<Listing>,
    pub(super) recorder: Recorder,
}

impl PinState {
    pub(super) fn orphan(&mut self) {
        self.state = State::Orphaned;
        self.show(RegionState::Orphaned);
    }

    fn show(&self, state: RegionState) {
        if let Some(listing) = &self.listing {
            listing.set_state(state);
        }
    }

    /// Takes the table out for a call into the driver, if it is pinned.
    pub(super) fn take_table(&mut self) -> Option<RawTable> {
        match mem::replace(&mut self.state, State::InDriver) {
            State::Pinned(table) => return Some(table),
            other => self.state = other,
        }
        None
    }

    /// The NIC must have stopped using the addresses.
    pub(super) fn unmap(&mut self) {
        self.invalidator = None;
        self.mapping = None;
    }
}

pub(super) type CallbackEntry = Mutex<PinState>;

/// The free callback.
pub(super) fn revoke(entry: &CallbackEntry) {
    let mut pin = entry.lock();
    pin.state = State::Revoked;
    pin.show(RegionState::Revoked);
    let invalidator = pin.invalidator.take();
    drop(pin);

    // Without an invalidator no NIC has the addresses, and invalidating could deadlock: we hold the
    // RM lock and would wait for `mapping_lock`, whose owner may be waiting for the RM lock.
    if let Some(invalidator) = invalidator {
        invalidator.invalidate();
        // The mapping has stayed in the entry, so that a deregistration can end it before its NIC
        // goes.
        entry.lock().unmap();
    }
}
