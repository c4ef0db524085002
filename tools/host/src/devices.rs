// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names of GPUs and NICs, and the GPU driver's own dma-bufs.

use crate::pci::{gpu_information, size_of_bar1};
use crate::sysfs::field;
use crate::{file_name, group, Host};
use itertools::Itertools;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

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
        let gpu = |dir: &PathBuf| {
            let address = file_name(dir);
            let uuid = field(&gpu_information(host, &address)?, "GPU UUID")?.to_owned();
            Some((uuid, (address.clone(), size_of_bar1(host, &address))))
        };
        let address_and_name = |dir: &PathBuf| {
            let device = host.resolve(dir.join("device")).ok()?;
            Some((file_name(&device), file_name(dir)))
        };
        let gpus = host.entries("/proc/driver/nvidia/gpus");
        let nics = host.entries("/sys/class/infiniband");
        Self {
            gpus: gpus.iter().filter_map(gpu).collect(),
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
                    let size = size.parse().ok().filter(|_| *exporter == "nv_dmabuf");
                    buffers.push((size, Vec::new()));
                }
                _ => is_among_devices = false,
            }
        }

        let by_nic = group(buffers.into_iter().flat_map(|(size, nics)| {
            let nics = nics.into_iter().unique().map(Some).pad_using(1, |_| None);
            nics.filter_map(move |nic| Some((nic, size?)))
        }));
        let sums = by_nic.into_iter().map(|(nic, sizes)| DmaBufs {
            nic,
            count: sizes.len() as u64,
            bytes: sizes.into_iter().fold(0, u64::saturating_add),
        });
        Ok(sums.collect())
    }
}
