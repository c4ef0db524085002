// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which clients are registered, given the parameters and what the build found.

use crate::gpu::{PinKind, PIN_KINDS};
use crate::region::Role;

/// Whether the core's own header declares the flags that may follow a client's struct. OFED 4.9
/// has two callbacks there instead, and silently skips a client in which they are not null.
const CORE_HAS_FLAGS: bool = cfg!(rs_core_has_flags);

#[derive(Clone, Copy, PartialEq)]
enum Order {
    PersistentFirst,
    CallbackFirst,
    PersistentOnly,
    CallbackOnly,
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    order: Order,
    peerdirect_support: bool,
}

impl Settings {
    pub(crate) fn new(peerdirect_support: bool, persistent_api_support: bool) -> Self {
        let order = match (PIN_KINDS, persistent_api_support) {
            ([PinKind::Persistent], _) => Order::PersistentOnly,
            ([PinKind::Callback], _) => Order::CallbackOnly,
            (_, true) => Order::PersistentFirst,
            (_, false) => Order::CallbackFirst,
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

    /// For the log: where these differ from what the parameters ask for, and why.
    pub(crate) fn remark(self) -> &'static str {
        match self.peerdirect_support || CORE_HAS_FLAGS {
            true => "",
            false => "; peerdirect_support=1 is assumed, as this core may skip a client with flags",
        }
    }

    /// Whether the callback client sets `PEER_MEM_INVALIDATE_UNMAPS`. It works the same without.
    pub(super) fn sets_flags(self) -> bool {
        CORE_HAS_FLAGS && !self.peerdirect_support
    }

    /// The clients' names and kinds, in order. Libraries look for `nv_mem` in sysfs.
    pub(super) fn clients(self) -> [Option<(&'static str, PinKind)>; 2] {
        use PinKind::{Callback, Persistent};
        match self.order {
            Order::PersistentFirst => [Some(("nv_mem", Persistent)), Some(("nv_mem_cb", Callback))],
            Order::CallbackFirst => [Some(("nv_mem", Callback)), Some(("nv_mem_nc", Persistent))],
            Order::PersistentOnly => [Some(("nv_mem", Persistent)), None],
            Order::CallbackOnly => [Some(("nv_mem", Callback)), None],
        }
    }

    /// Whether the client of this kind is there only for GPUs that refuse the other.
    pub(super) fn is_fallback(self, kind: PinKind) -> bool {
        kind == PinKind::Callback && self.order == Order::PersistentFirst
    }

    pub(super) fn role(self, kind: PinKind) -> Role {
        let persistent = kind == PinKind::Persistent;
        Role {
            kind,
            has_fallback: persistent && self.order == Order::PersistentFirst,
            // The core offers a callback client only what the NIC is able to give up.
            records_declines: persistent || self.order == Order::CallbackOnly,
        }
    }
}
