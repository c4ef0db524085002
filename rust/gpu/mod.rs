// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPU driver's nv-p2p interface. A build has that of discrete GPUs, or Jetson's.
//!
//! A [`Pin`] and a [`DmaMapping`] are handles, and dropping one ends neither. Who frees what they
//! point to depends on a race: their holder by a put, or the driver after its free callback.
//!
//! # Contract
//!
//! The unsafe code here is sound only if their holder, which is `region` alone, sees to it
//! that:
//!
//! - a mapping is used only with its pin, and not after that pin is put;
//! - neither is used once the pin's free callback has returned, except in a [`Pin::map`] or
//!   [`Pin::put`] that was already on its way;
//! - a persistent pin whose put has failed is not put again.
//!
//! No type can say so, since the driver takes its lock only after such a call has begun.
//! `tests/model` checks the first two instead, and a scenario the last.

#[cfg_attr(not(rs_tegra), path = "discrete/mod.rs")]
#[cfg_attr(rs_tegra, path = "tegra.rs")]
mod chosen;
mod layout;

pub(crate) use chosen::{wait_for_callbacks, DmaMapping, Pin, MAX_PIN_BYTES, PAGE_SIZE, PIN_KINDS};
pub(crate) use layout::{Error, PinKind};

use core::ffi::c_void;

type Table = *mut crate::bindings::nvidia_p2p_page_table;

/// Hears that the memory under a callback pin is being freed.
pub(crate) trait OnFree {
    /// Runs in any task, under the driver's lock, and may sleep. When it returns, the driver frees
    /// the pin, its mapping and the memory.
    fn on_free(token: u64);
}

/// An [`OnFree`], in the form that the driver takes.
#[derive(Clone, Copy)]
#[cfg_attr(rs_tegra, allow(dead_code))]
pub(crate) struct FreeCallback(extern "C" fn(*mut c_void));

impl FreeCallback {
    pub(crate) fn of<T: OnFree>() -> Self {
        extern "C" fn trampoline<T: OnFree>(data: *mut c_void) {
            T::on_free(data as u64);
        }
        Self(trampoline::<T>)
    }
}
