// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that the doctor knows of a host.
//!
//! These types are the allow-list of a snapshot, and its format: a field may be added, with a
//! default, but never removed or renamed. `None` is what could not be read, unless it says more.

mod abilities;
mod client;
mod installed;
mod libraries;
mod pci;
mod rdma;
mod roce;
mod running;
mod signature;
mod system;
mod vpd;

pub use client::Client;
pub use installed::Installed;
pub use libraries::Libraries;
pub use pci::{Distance, PciDevice};
pub use rdma::{Port, RdmaDevice};
pub use roce::{GidKind, Roce};
pub use running::Running;
pub use system::{Container, Soc, System};

use crate::distro::Distro;
use crate::driver_packages::DriverPackages;
use crate::Host;
use serde::{Deserialize, Serialize};
use std::time::UNIX_EPOCH;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Facts {
    /// The version of `rs-peermem` that read the host. 0.1.0 did not record it.
    pub recorded_by: Option<String>,
    /// In seconds since 1970. Recorded from 0.3.0 on.
    pub taken_at: Option<u64>,
    pub system: System,
    /// The GPUs, the NICs that do RDMA, and the bridges above them.
    pub pci: Option<Vec<PciDevice>>,
    pub rdma: Option<Vec<RdmaDevice>>,
    pub running: Running,
    pub installed: Installed,
    /// The peer-memory clients that are installed for the running kernel.
    pub clients: Vec<Client>,
    pub libraries: Option<Libraries>,
}

impl Facts {
    pub fn gather(host: &Host) -> Self {
        let mut facts = Self::of_running_system(host);
        let (system, running) = (&facts.system, &facts.running);
        let (installed, modules) = Installed::of(host, system, running);
        facts.clients = modules.map_or_else(Vec::new, |it| {
            Client::all(host, &it, system, running, &installed)
        });
        facts.installed = installed;
        let providers = facts.nics().filter_map(RdmaDevice::provider).collect();
        facts.libraries = Libraries::of(host, providers);
        facts
    }

    /// Leaves out what is installed, which takes a look at every kernel's modules.
    pub fn of_running_system(host: &Host) -> Self {
        let rdma = RdmaDevice::all(host);
        let on_pci = rdma.iter().flatten().filter_map(|nic| nic.pci.as_deref());
        let (system, mut pci) = (System::of(host), PciDevice::all(host, &on_pci.collect()));
        if system.container.is_some() {
            pci::find_gpu_nodes(host, pci.as_deref_mut().unwrap_or_default());
        }
        Self {
            recorded_by: Some(env!("CARGO_PKG_VERSION").into()),
            taken_at: UNIX_EPOCH.elapsed().ok().map(|time| time.as_secs()),
            system,
            pci,
            rdma,
            running: Running::of(host),
            ..Self::default()
        }
    }

    /// Drops what is true only of the container that the facts were read in.
    pub fn forget_container(&mut self) {
        (self.system.lacks_gpu_nodes, self.system.memlock) = (false, None);
        self.libraries = None;
        for device in self.pci.iter_mut().flatten() {
            device.has_device_node = None;
        }
        for nic in self.rdma.iter_mut().flatten() {
            nic.has_device_node = None;
            // The port's interface may be in a pod's network namespace.
            for port in &mut nic.ports {
                port.roce.take_if(|roce| roce.gid.is_none());
            }
        }
    }

    pub fn lists_its_devices(&self) -> bool {
        self.pci.is_some() && self.rdma.is_some()
    }

    pub fn devices(&self) -> impl Iterator<Item = &PciDevice> {
        self.pci.iter().flatten()
    }

    pub fn gpus(&self) -> impl Iterator<Item = &PciDevice> {
        self.devices().filter(|device| device.is_gpu)
    }

    /// Those that a program here can open, or else all.
    pub fn own_gpus(&self) -> impl Iterator<Item = &PciDevice> {
        let is_own = |gpu: &PciDevice| gpu.has_device_node != Some(false);
        let has_any = self.gpus().any(is_own);
        self.gpus().filter(move |gpu| is_own(gpu) || !has_any)
    }

    pub fn nics(&self) -> impl Iterator<Item = &RdmaDevice> {
        self.rdma.iter().flatten()
    }

    /// What is installed for the running kernel.
    pub fn kernel(&self) -> Option<&installed::Kernel> {
        let mut kernels = self.installed.kernels.iter();
        kernels.find(|kernel| self.system.kernel.as_ref() == Some(&kernel.release))
    }

    /// The installed client that would be loaded first.
    pub fn client(&self) -> Option<&Client> {
        self.clients.first()
    }

    pub fn distro(&self) -> Distro {
        Distro {
            ids: self.system.distro.clone(),
            version: self.system.distro_version.clone(),
        }
    }

    pub fn driver_packages(&self) -> DriverPackages {
        DriverPackages {
            names: self.installed.driver_packages.clone(),
            is_from_dkms: self.installed.dkms_has_gpu_driver,
        }
    }
}
