// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The way in which RDMA drivers ask for GPU memory. A build has one backend.

#[cfg_attr(rs_backend = "dma_buf", path = "dma_buf/mod.rs")]
#[cfg_attr(rs_backend = "peer_memory", path = "peer_memory/mod.rs")]
mod chosen;

pub(crate) use chosen::{Registration, Settings, NAME, REFUSED};
