// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names of GPUs and NICs, and the GPU driver's own dma-bufs.

use crate::pci::{device_dir, gpu_information, information_field, size_of_bar1};
use crate::{file_name, Host};
use serde::Serialize;
use std::collections::BTreeMap;
use std::io;

pub const BUFINFO: &str = "/sys/kernel/debug/dma_buf/bufinfo";

pub struct Devices {
    /// Each GPU's PCI address and the size of its BAR1, by its UUID.
    gpus: BTreeMap<String, (String, Option<u64>)>,
    /// By PCI address.
    nics: BTreeMap<String, String>,
    pub has_nic: bool,
}

/// The GPU driver's dma-bufs that one device has attached to.
#[derive(Serialize)]
pub struct DmaBufs {
    /// `None` for those that no device has.
    pub nic: Option<String>,
    pub count: u64,
    pub bytes: u64,
}

impl Devices {
    pub fn read(host: &Host) -> Self {
        let gpus = host
            .entries("/proc/driver/nvidia/gpus")
            .into_iter()
            .filter_map(|dir| {
                let address = file_name(&dir);
                let information = gpu_information(host, &address)?;
                let uuid = information_field(&information, "GPU UUID")?;
                let resource = host
                    .text(device_dir(&address).join("resource"))
                    .unwrap_or_default();
                Some((uuid.to_owned(), (address, size_of_bar1(&resource))))
            });
        let nics = host.entries("/sys/class/infiniband");
        let address_and_name = |dir: &std::path::PathBuf| {
            Some((
                file_name(&host.resolve(dir.join("device")).ok()?),
                file_name(dir),
            ))
        };
        Self {
            gpus: gpus.collect(),
            nics: nics.iter().filter_map(address_and_name).collect(),
            has_nic: !nics.is_empty(),
        }
    }

    /// Its PCI address, or else what the module calls it.
    pub fn gpu(&self, uuid: &str) -> String {
        self.gpus
            .get(uuid)
            .map_or(uuid, |(address, _)| address)
            .into()
    }

    pub fn bar1_bytes(&self, uuid: &str) -> Option<u64> {
        self.gpus.get(uuid)?.1
    }

    /// Its RDMA device's name, or else its PCI address.
    pub fn nic(&self, address: &str) -> String {
        self.nics
            .get(address)
            .map_or(address, String::as_str)
            .into()
    }

    /// The list has a line for each dma-buf, and under it the attached devices, indented.
    pub fn dma_bufs(&self, host: &Host) -> io::Result<Vec<DmaBufs>> {
        let mut buffers: Vec<(Option<u64>, Vec<String>)> = Vec::new();
        let mut is_among_devices = false;
        for line in host.text(BUFINFO)?.lines() {
            let fields: Vec<&str> = line.split('\t').collect();
            match (&fields[..], buffers.last_mut()) {
                (["", "Attached Devices:"], _) => is_among_devices = true,
                (["", device], Some((_, nics))) if is_among_devices => nics.push(self.nic(device)),
                ([size, _, _, _, exporter, ..], _) => {
                    buffers.push((
                        size.parse().ok().filter(|_| *exporter == "nv_dmabuf"),
                        Vec::new(),
                    ));
                }
                _ => is_among_devices = false,
            }
        }

        let mut sums: BTreeMap<Option<String>, (u64, u64)> = BTreeMap::new();
        for (size, mut nics) in buffers
            .into_iter()
            .filter_map(|(size, nics)| Some((size?, nics)))
        {
            nics.sort();
            nics.dedup();
            let nobody = nics.is_empty().then_some(None);
            for nic in nics.into_iter().map(Some).chain(nobody) {
                let (count, bytes) = sums.entry(nic).or_default();
                (*count, *bytes) = (*count + 1, bytes.saturating_add(size));
            }
        }
        Ok(sums
            .into_iter()
            .map(|(nic, (count, bytes))| DmaBufs { nic, count, bytes })
            .collect())
    }
}
