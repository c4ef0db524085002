// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a selftest is asked to do.

use crate::memory::Registration;
use rs_peermem_host::names::{Gpu, Nic};
use std::collections::BTreeMap;
use std::time::Duration;

pub const MAX_TRANSFER_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct Options {
    pub gpu: Option<Gpu>,
    pub nic: Option<Nic>,
    pub gid_index: Option<u8>,
    pub size: u32,
    pub timeout: Duration,
    /// In bytes a second.
    pub min_bandwidth: Option<u64>,
    pub required: Vec<Requirement>,
    /// The names of each GPU's nearest NICs, by its PCI address. Its own NIC is the first.
    pub nearest_nics: BTreeMap<String, Vec<String>>,
    /// Takes each line that says how far the test is.
    pub progress: fn(&str),
}

/// A route that must pass, in any one of its forms.
#[derive(Clone, Copy)]
pub struct Requirement {
    pub name: &'static str,
    pub any_of: &'static [Registration],
}

impl Options {
    pub(crate) fn requires_host_memory(&self) -> bool {
        self.required
            .iter()
            .any(|route| route.any_of.contains(&Registration::Host))
    }
}
