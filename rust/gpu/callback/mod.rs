// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Callback pins, which the driver ends when the program frees their memory.
//!
//! The driver calls the free callback in any task, under the RM lock. When the callback returns,
//! the driver frees the page table and the memory. `runtime/lock_class.rs` has the order of the
//! locks. These are the races:
//!
//! - A free during the registration fails it. Once `dma_map` has ended, it invalidates the rkey.
//! - A free during `dma_unmap` waits for the pin's mutex.
//! - After a free during `put_pages`, the put finds nothing. `PutLock` keeps any new pin from being
//!   made until the put returns.
//! - `release` waits for an invalidation, because the core then clears a pointer that the
//!   invalidation reads. OFED 4.9 also calls it inside the callback, where it does not wait: the
//!   callback has its own reference to the state.
//! - In another process, or at exit, RM might not find the pin, and would still report success. So
//!   the pin is unmapped, and orphaned until its memory is freed.
//! - As the last callback returns, the module's exit waits for the RM lock, by a get that cannot
//!   succeed.

mod entry;
mod pin;
mod table;

pub(crate) use pin::CallbackPin;
pub(super) use table::CallbackTable;
pub(crate) use table::{has_callback_pins, has_persistent_pins};
