// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Clients of the peer-memory core in OFED and in some distributions' kernels.
//!
//! The core offers its clients each MR that it could not pin as host memory. For the client that
//! claims it, the core then makes these calls in order, one at a time. It skips those that an error
//! or an invalidation makes pointless:
//!
//! ```text
//! acquire -> get_pages -> dma_map -> (the NIC works) -> dma_unmap -> put_pages -> release
//! ```

mod abi;
#[forbid(unsafe_code)]
mod client;
#[forbid(unsafe_code)]
mod region;
#[forbid(unsafe_code)]
mod settings;

pub(crate) use client::Registration;
pub(crate) use settings::Settings;

pub(crate) const NAME: &str = "peer-memory";

/// What to say when [`Registration::new`] fails. The core gives no reason.
pub(crate) const REFUSED: &str =
    "out of memory, or the peer-memory core already has a client named nv_mem; \
     unload nvidia_peermem or nv_peer_mem first";
