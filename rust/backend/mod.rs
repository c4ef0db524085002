// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The way in which RDMA drivers ask for GPU memory. A build has one backend.

mod peer_memory;

pub(crate) use peer_memory::{Registration, Settings, NAME, REFUSED};
