// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPU driver's nv-p2p interface.
//!
//! A [`Pin`] and a [`DmaMapping`] are handles, and dropping one frees nothing. Who frees what they
//! point to depends on a race: their holder by a put, or the driver after its free callback.
//!
//! # Contract
//!
//! The unsafe code here is sound only if their holder, which is `region` alone, sees to it
//! that:
//!
//! - a mapping is used only with its pin, and not after that pin is put;
//! - neither is used once the pin's free callback has returned, except in a [`Pin::map`] or
//!   [`Pin::put`] that was already on its way.
//!
//! No type can say so, since the driver takes its lock only after such a call has begun.
//! `tests/model` checks it instead.

mod callback;
mod layout;
mod mapping;
#[cfg_attr(not(rs_persistent_pins), path = "no_persistent.rs")]
mod persistent;
mod pin;

pub(crate) use callback::{wait_for_callbacks, FreeCallback, OnFree};
pub(crate) use layout::{Error, PinKind, PAGE_SIZE};
pub(crate) use mapping::DmaMapping;
pub(crate) use persistent::HAS_PERSISTENT_PINS;
pub(crate) use pin::Pin;

type Table = *mut crate::bindings::nvidia_p2p_page_table;
