// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Callback pins, which the driver ends when the program frees their memory.
//!
//! The driver calls the free callback in any task, under the RM lock. When the callback returns,
//! the driver frees the page table and the memory. `Documentation/lifetimes.md` has the races, and
//! `runtime/lock_class.rs` the order of the locks.

mod entry;
mod pin;
mod table;

pub(crate) use pin::CallbackPin;
pub(super) use table::CallbackTable;
pub(crate) use table::{has_callback_pins, has_persistent_pins};
