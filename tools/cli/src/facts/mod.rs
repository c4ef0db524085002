// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that the doctor knows of a host.
//!
//! These types are the allow-list of a snapshot, and its format: a field may be added, with a
//! default, but never removed or renamed. `None` is what could not be read, unless it says more.

mod client;
mod installed;
mod pci;
mod running;
mod signature;
mod system;

pub use client::Client;
pub use installed::Installed;
pub use pci::{Distance, PciDevice, RdmaDevice};
pub use running::Running;
pub use system::System;

use conftest::Host;
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::path::Path;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Facts {
    pub system: System,
    /// The GPUs, the NICs that do RDMA, and the bridges above them.
    pub pci: Option<Vec<PciDevice>>,
    pub rdma: Option<Vec<RdmaDevice>>,
    pub running: Running,
    pub installed: Installed,
    /// The peer-memory clients that are installed for the running kernel.
    pub clients: Vec<Client>,
}

impl Facts {
    pub fn gather(host: &Host) -> Self {
        let (system, running, rdma) =
            (System::of(host), Running::of(host), pci::rdma_devices(host));
        let (installed, modules) = Installed::of(host, &system, &running);
        Self {
            pci: pci::devices(host, rdma.as_deref().unwrap_or_default()),
            clients: modules.map_or_else(Vec::new, |it| Client::all(host, &it, &system, &running)),
            system,
            rdma,
            running,
            installed,
        }
    }

    pub fn gpus(&self) -> impl Iterator<Item = &PciDevice> {
        self.pci.iter().flatten().filter(|device| device.is_gpu)
    }

    pub fn nics(&self) -> impl Iterator<Item = &RdmaDevice> {
        self.rdma.iter().flatten()
    }

    pub fn device(&self, address: &str) -> Option<&PciDevice> {
        self.pci
            .iter()
            .flatten()
            .find(|device| device.address == address)
    }

    pub fn device_of(&self, nic: &RdmaDevice) -> Option<&PciDevice> {
        self.device(nic.pci.as_ref()?)
    }
}

/// A file that holds one value.
fn value(host: &Host, path: impl AsRef<Path>) -> Option<String> {
    Some(
        host.text(path)
            .ok()?
            .trim_matches(|c: char| c.is_whitespace() || c == '\0')
            .into(),
    )
}

/// Whether `path` exists. Its absence counts only if its directory can be read.
fn exists(host: &Host, path: impl AsRef<Path>) -> Option<bool> {
    let path = path.as_ref();
    match host.metadata(path) {
        Ok(_) => Some(true),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            host.list(path.parent()?).ok().map(|_| false)
        }
        Err(_) => None,
    }
}

/// The numbers in a version, by which versions are ordered.
pub fn version_numbers(version: &str) -> Vec<u64> {
    version
        .split(|c: char| !c.is_ascii_digit())
        .flat_map(str::parse)
        .collect()
}
