// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The state that a callback pin shares with its free callback.
//!
//! ```text
//!  get        map           unmap          put
//! ----> Pinned ----> Mapped ------> Pinned ----> Unpinned
//!                                       `------> Orphaned
//!
//! The free callback leads from any state to Revoked.
//! ```

use crate::gpu::nv_p2p::{RawMapping, RawTable};
use crate::runtime::{Invalidator, Mutex, PciDevice};
use crate::stats::{Failure, Listing, Recorder, RegionState, Step};
use core::mem;

/// # Invariants
///
/// A table in here is live while the `Pin` lock is held, since the free callback takes that lock to
/// remove it. It is a callback pin's, it has passed its check unless the pin is still being made,
/// and the mapping is its own.
pub(super) enum State {
    /// A get, map or put is running. Those wait for the RM lock, under which the free callback
    /// waits for the `Pin` lock, so the caller has taken the table out and unlocked.
    InDriver,
    Pinned(RawTable),
    /// The only state in which a NIC may have the addresses.
    Mapped(RawTable, RawMapping, Invalidator),
    /// The put failed, or would not have worked. The pin waits for its free callback.
    Orphaned,
    Unpinned,
    Revoked,
}

/// What the `Pin` lock protects.
pub(super) struct PinState {
    pub(super) state: State,
    /// The device that the driver was last asked to map for, until the unmap.
    pub(super) device: Option<PciDevice>,
    pub(super) listing: Option<Listing>,
    pub(super) recorder: Recorder,
}

impl PinState {
    /// Shows `state` in `/proc`, unless the pin is a probe.
    pub(super) fn show(&self, state: RegionState) {
        if let Some(listing) = &self.listing {
            listing.set_state(state);
        }
    }

    pub(super) fn is_revoked(&self) -> bool {
        matches!(self.state, State::Revoked)
    }

    /// Takes the table out for a call into the driver, if it is pinned and not mapped.
    pub(super) fn take_table(&mut self) -> Option<RawTable> {
        match mem::replace(&mut self.state, State::InDriver) {
            State::Pinned(table) => return Some(table),
            other => self.state = other,
        }
        None
    }

    /// Ends the mapping, if there is one. Returns whether there is a pin left to put.
    pub(super) fn unmap(&mut self) -> bool {
        self.state = match mem::replace(&mut self.state, State::InDriver) {
            State::Mapped(table, mapping, _) => {
                // SAFETY: `self` is reached only under the `Pin` lock, so by the invariant of
                // `State` the table is live, and the mapping is its own.
                if let Err(errno) = unsafe { table.unmap(&mapping) } {
                    self.recorder.fail(Step::Unmap, Failure::of_driver(errno));
                }
                self.device = None;
                State::Pinned(table)
            }
            other => other,
        };
        matches!(self.state, State::Pinned(_))
    }
}

pub(super) type CallbackEntry = Mutex<PinState>;

/// The free callback. Returns the device for which the driver may be about to unmap.
pub(super) fn revoke(entry: &CallbackEntry) -> Option<PciDevice> {
    let mut pin = entry.lock();
    let previous = mem::replace(&mut pin.state, State::Revoked);
    pin.show(RegionState::Revoked);
    let device = pin.device.take();
    drop(pin);

    // In any other state no NIC has the addresses, and invalidating could deadlock: we hold the RM
    // lock and would wait for `mapping_lock`, whose owner may be waiting for the RM lock.
    if let State::Mapped(_, _, invalidator) = previous {
        invalidator.invalidate();
    }
    device
}
