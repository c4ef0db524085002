// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a selftest is asked to do.

use crate::outcome::Skip;
use rs_peermem_host::bytes;
use rs_peermem_host::names::{Gpu, Nic};
use rs_peermem_host::route::Route;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub const MAX_TRANSFER_BYTES: u64 = 1 << 30;
/// What a connection's queues, and the pages at the ends of its regions, may lock.
const QUEUE_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct Options {
    pub gpu: Option<Gpu>,
    pub nic: Option<Nic>,
    pub gid_index: Option<u8>,
    pub quality: Quality,
    pub size: u32,
    pub start: Instant,
    pub timeout: Duration,
    /// How many bytes this process may lock, if that is limited.
    pub memlock: Option<u64>,
    /// In bytes a second.
    pub min_bandwidth: Option<u64>,
    /// Each must pass, by any one of its kinds of registration.
    pub required: Vec<Route>,
    /// The names of each GPU's nearest NICs, by its PCI address. Its own NIC is the first.
    pub nearest_nics: BTreeMap<String, Vec<String>>,
    /// Takes each line that says how far the test is.
    pub progress: fn(&str),
}

/// What selects a queue in the fabric. On RoCE, only some queues may be lossless.
#[derive(Clone, Copy, Default)]
pub struct Quality {
    pub traffic_class: u8,
    pub service_level: u8,
}

impl Options {
    /// Fails with [`Skip`] if a test that locks `len` bytes would meet the limit.
    pub(crate) fn check_memlock(&self, len: usize) -> anyhow::Result<()> {
        let needed = len as u64 + QUEUE_BYTES;
        match self.memlock.filter(|limit| *limit < needed) {
            None => Ok(()),
            Some(limit) => Err(Skip::prevented(format!(
                "ulimit -l is {}, and the test locks {}; raise it, or give a smaller --size",
                bytes(limit),
                bytes(needed)
            ))
            .into()),
        }
    }
    pub(crate) fn requires_host_memory(&self) -> bool {
        self.required.contains(&Route::HostMemory)
    }
}
