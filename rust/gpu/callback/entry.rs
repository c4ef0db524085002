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

use crate::gpu::nv_p2p::{DmaMapping, Table};
use crate::gpu::observer::{Event, Observer};
use crate::runtime::{Mutex, PciDevice};
use core::mem;

/// Takes a mapping away from its device.
pub(crate) trait Invalidate: Send + Unpin + 'static {
    /// Returns when the device can no longer reach the memory. It runs under the RM lock, and may
    /// unmap, put and drop the pin.
    fn invalidate(self);
}

/// # Invariants
///
/// A table in here is live while the `Pin` lock is held, since the free callback takes that lock to
/// remove it. It is a callback pin's, it has passed its check unless the pin is still being made,
/// and the mapping is its own.
pub(super) enum State<I> {
    /// A get, map or put is running. Those wait for the RM lock, under which the free callback
    /// waits for the `Pin` lock, so the caller has taken the table out and unlocked.
    InDriver,
    Pinned(Table),
    /// The only state in which a NIC may have the addresses.
    Mapped(Table, DmaMapping, I),
    /// The put failed, or would not have worked. The pin waits for its free callback.
    Orphaned,
    Unpinned,
    Revoked,
}

/// What the `Pin` lock protects.
pub(super) struct Protected<O, I> {
    pub(super) state: State<I>,
    /// The device that the driver was last asked to map for, until the unmap.
    pub(super) device: Option<PciDevice>,
    pub(super) observer: O,
}

impl<O: Observer, I> Protected<O, I> {
    pub(super) fn is_revoked(&self) -> bool {
        matches!(self.state, State::Revoked)
    }

    /// Takes the table out for a call into the driver, if it is pinned and not mapped.
    pub(super) fn take_table(&mut self) -> Option<Table> {
        match mem::replace(&mut self.state, State::InDriver) {
            State::Pinned(table) => return Some(table),
            other => self.state = other,
        }
        None
    }

    /// Ends the mapping, if there is one. Returns whether there is a pin left to put.
    pub(super) fn unmap(&mut self) -> bool {
        self.state = match mem::replace(&mut self.state, State::InDriver) {
            State::Mapped(mut table, mapping, _) => {
                // SAFETY: `self` is reached only under the `Pin` lock, so by the invariant of
                // `State` the table is live, and the mapping is its own.
                if let Err(errno) = unsafe { table.unmap(mapping) } {
                    self.observer.notify(Event::UnmapFailed(errno));
                }
                self.device = None;
                State::Pinned(table)
            }
            other => other,
        };
        matches!(self.state, State::Pinned(_))
    }
}

pub(super) type CallbackEntry<O, I> = Mutex<Protected<O, I>>;

/// The free callback. Returns the device for which the driver may be about to unmap.
pub(super) fn revoke<O: Observer, I: Invalidate>(entry: &CallbackEntry<O, I>) -> Option<PciDevice> {
    let mut pin = entry.lock();
    let previous = mem::replace(&mut pin.state, State::Revoked);
    pin.observer.notify(Event::Revoked);
    let device = pin.device.take();
    drop(pin);

    // In any other state no NIC has the addresses, and invalidating could deadlock: we hold the RM
    // lock and would wait for `mapping_lock`, whose owner may be waiting for the RM lock.
    if let State::Mapped(_, _, invalidator) = previous {
        invalidator.invalidate();
    }
    device
}
