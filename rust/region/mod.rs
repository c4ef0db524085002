// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region: a range of GPU memory that is pinned for a NIC, and listed in `/proc`.
//!
//! This is the logic that both backends share.

#![forbid(unsafe_code)]

mod pinning;
mod segment;

#[cfg(rs_backend = "peer_memory")]
pub(crate) use pinning::pin_with_callback;
pub(crate) use pinning::PersistentRegion;
pub(crate) use segment::Segments;
