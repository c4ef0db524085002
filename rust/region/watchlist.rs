// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The regions whose free callback may yet come.
//!
//! The driver gets a token, not a pointer. It does not always say whether a put disarmed the
//! callback, and a token that has outlived its region finds nothing.

use super::life::Life;
use super::slab::Slab;
use super::Cause;
use crate::gpu::FreeCallback;
use crate::runtime::{Errno, Lock, ModuleRef, Shared};

/// What a free callback needs to be there.
pub(super) struct Watched {
    pub(super) life: Shared<Life>,
    /// Held by the callback throughout.
    pub(super) revocation: Shared<()>,
    serial: u32,
    _module: ModuleRef,
}

struct List {
    watched: Slab<Watched>,
    /// Tells a slot's tenants apart.
    last_serial: u32,
}

#[derive(Clone)]
pub(super) struct Watchlist {
    list: Shared<List>,
    turn: Shared<()>,
    pub(super) on_free: FreeCallback,
}

impl Watchlist {
    pub(super) fn new(on_free: FreeCallback) -> Result<Self, Errno> {
        let list = List {
            watched: Slab::new(),
            last_serial: 0,
        };
        Ok(Self {
            list: Shared::new(list, Lock::Watchlist)?,
            turn: Shared::new((), Lock::Turn)?,
            on_free,
        })
    }

    /// Keeps `life` and the module until the token that this returns is taken.
    pub(super) fn add(&self, life: &Shared<Life>, revocation: &Shared<()>) -> Result<u64, Cause> {
        let module = ModuleRef::get().ok_or(Cause::Unloading)?;
        let mut list = self.list.lock();
        let serial = list.last_serial.wrapping_add(1);
        list.last_serial = serial;
        let watched = || Watched {
            life: life.clone(),
            revocation: revocation.clone(),
            serial,
            _module: module,
        };
        let index = list.watched.insert(watched).map_err(|_| Cause::NoMemory)?;
        // The index fits its half, as the kernel allocates no table of 2 GiB.
        Ok((u64::from(serial) << 32) | index as u64)
    }

    pub(super) fn take(&self, token: u64) -> Option<Watched> {
        let (serial, index) = ((token >> 32) as u32, token as u32 as usize);
        let mut list = self.list.lock();
        list.watched
            .get(index)
            .filter(|watched| watched.serial == serial)?;
        list.watched.remove(index)
    }

    /// Held across each put of a callback pin and, once there has been such a pin, each get.
    ///
    /// The driver finds a pin by the address of its table. If a put loses the race with the free
    /// callback, and a new pin gets the same address before the put arrives, the put ends that
    /// pin instead, even a persistent one. So no new pin is made while a put is on its way.
    pub(super) fn turn(&self) -> impl Sized + '_ {
        self.turn.lock()
    }
}
