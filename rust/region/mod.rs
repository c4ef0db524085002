// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region: a range of GPU memory that is pinned for a NIC, and listed in `/proc`.
//!
//! This is the logic that both backends share.

#![forbid(unsafe_code)]

#[cfg(rs_backend = "peer_memory")]
mod callback;
mod failure;
mod persistent;

#[cfg(rs_backend = "peer_memory")]
pub(crate) use callback::CallbackRegion;
#[cfg(rs_backend = "peer_memory")]
pub(crate) use failure::probe_first_page;
pub(crate) use persistent::PersistentRegion;
