// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which clients are registered, given the parameters and what the build found.

use super::abi::core_has_flags;
use crate::gpu::callback::{has_callback_pins, has_persistent_pins};
use core::ffi::CStr;

/// The order in which the core asks the clients.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    PersistentFirst,
    CallbackFirst,
    PersistentOnly,
    CallbackOnly,
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(super) order: Order,
    peerdirect_support: bool,
}

impl Settings {
    pub(crate) fn new(peerdirect_support: bool, persistent_api_support: bool) -> Self {
        let order = match (has_persistent_pins(), has_callback_pins()) {
            (_, false) => Order::PersistentOnly,
            (false, _) => Order::CallbackOnly,
            _ if persistent_api_support => Order::PersistentFirst,
            _ => Order::CallbackFirst,
        };
        Self {
            order,
            peerdirect_support,
        }
    }

    /// The kinds of pin, in the order in which they are tried.
    pub(crate) fn pins(self) -> &'static str {
        match self.order {
            Order::PersistentFirst => "persistent,callback",
            Order::CallbackFirst => "callback,persistent",
            Order::PersistentOnly => "persistent",
            Order::CallbackOnly => "callback",
        }
    }

    /// For the line that a load logs: where the module departs from a parameter, and why.
    pub(crate) fn log_suffix(self) -> &'static str {
        match self.peerdirect_support || core_has_flags() {
            true => "",
            false => "; peerdirect_support=1 is assumed, as this core may skip a client with flags",
        }
    }

    /// Whether the callback client sets `PEER_MEM_INVALIDATE_UNMAPS`. It works the same without.
    pub(super) fn sets_flags(self) -> bool {
        core_has_flags() && !self.peerdirect_support
    }

    /// The clients' names, and whether each is revocable. Libraries look for `nv_mem` in sysfs.
    pub(super) fn clients(self) -> [Option<(&'static CStr, bool)>; 2] {
        match self.order {
            Order::PersistentFirst => [Some((c"nv_mem", false)), Some((c"nv_mem_cb", true))],
            Order::CallbackFirst => [Some((c"nv_mem", true)), Some((c"nv_mem_nc", false))],
            Order::PersistentOnly => [Some((c"nv_mem", false)), None],
            Order::CallbackOnly => [Some((c"nv_mem", true)), None],
        }
    }
}
