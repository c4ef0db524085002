// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPUs and NICs, and their places on PCIe.

use super::{exists, value};
use conftest::{file_name, Host};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

const DEVICES: &str = "/sys/bus/pci/devices";
const NVIDIA: u32 = 0x10de;
const MELLANOX: u32 = 0x15b3;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct PciDevice {
    pub address: String,
    /// The root complex, such as `pci0000:00`, and then each bridge on the way down.
    pub above: Vec<String>,
    pub vendor: u32,
    pub id: u32,
    pub is_gpu: bool,
    /// A Mellanox card, whether or not it has an RDMA device.
    pub is_nic: bool,
    /// `None` if it has none.
    pub driver: Option<String>,
    /// As the GPU driver names it.
    pub model: Option<String>,
    pub numa_node: Option<u32>,
    /// The link's lanes: now, and at most.
    pub width: Option<(u32, u32)>,
    pub bar1_bytes: Option<u64>,
    /// The type of its IOMMU domain.
    pub iommu: Option<String>,
    /// Whether ACS sends peer traffic up to the root complex. Only root can read that.
    pub redirects: Option<bool>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct RdmaDevice {
    pub name: String,
    /// Both are `None` for a software device.
    pub pci: Option<String>,
    pub driver: Option<String>,
    /// It has ports, and none is active.
    pub is_down: bool,
}

/// From near to far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    Switch,
    Switches,
    RootComplex,
    NumaNode,
    System,
}

impl PciDevice {
    fn shared_with(&self, other: &Self) -> usize {
        self.above
            .iter()
            .zip(&other.above)
            .take_while(|(a, b)| a == b)
            .count()
    }

    pub fn distance(&self, other: &Self) -> Distance {
        match self.shared_with(other) {
            0 if self.numa_node.is_some() && self.numa_node == other.numa_node => {
                Distance::NumaNode
            }
            0 => Distance::System,
            1 => Distance::RootComplex,
            _ if self.bridges_to(other).len() <= 2 => Distance::Switch,
            _ => Distance::Switches,
        }
    }

    /// Those that traffic between the two crosses, if it need not go up to a root complex.
    pub fn bridges_to<'a>(&'a self, other: &'a Self) -> Vec<&'a String> {
        match self.shared_with(other) {
            0 | 1 => Vec::new(),
            shared => self.above[shared..]
                .iter()
                .chain(&other.above[shared..])
                .collect(),
        }
    }

    /// The switches' upstream ports above it. Each has a link of its own, as the device has.
    pub fn switches(&self) -> impl Iterator<Item = &String> {
        self.above.iter().skip(2).step_by(2)
    }

    fn read(host: &Host, address: &str) -> Self {
        let dir = Path::new(DEVICES).join(address);
        let text = |file: &str| value(host, dir.join(file));
        let number = |file: &str| text(file)?.parse::<u32>().ok();
        let hex = |file: &str| text(file).and_then(|it| parse_hex(&it)).unwrap_or(0) as u32;
        let lanes = |file: &str| number(file).filter(|lanes| (1..=32).contains(lanes));

        let gpu_dir = Path::new("/proc/driver/nvidia/gpus").join(address);
        let information = value(host, gpu_dir.join("information"));
        let model = information
            .as_ref()
            .and_then(|it| it.lines().find_map(|line| line.strip_prefix("Model:")));
        let (vendor, class) = (hex("vendor"), hex("class") >> 16);
        let is_gpu = information.is_some() || (vendor, class) == (NVIDIA, 3);
        let real = host.resolve(&dir).unwrap_or_default();
        let above = real
            .parent()
            .into_iter()
            .flatten()
            .map(|part| part.to_string_lossy().into_owned());
        let is_root = |part: &str| {
            part.strip_prefix("pci")
                .is_some_and(|rest| rest.contains(':'))
        };
        let mut above: Vec<String> = above
            .filter(|part| is_root(part) || is_address(part))
            .collect();
        // Intel's VMD puts a root complex below a device.
        above.drain(..above.iter().rposition(|part| is_root(part)).unwrap_or(0));
        Self {
            address: address.into(),
            above,
            vendor,
            id: hex("device"),
            is_gpu,
            is_nic: (vendor, class) == (MELLANOX, 2),
            driver: driver_of(host, &dir).or_else(|| information.as_ref().map(|_| "nvidia".into())),
            model: model.map(|model| model.trim().into()),
            numa_node: number("numa_node"),
            width: lanes("current_link_width").zip(lanes("max_link_width")),
            bar1_bytes: text("resource")
                .filter(|_| is_gpu)
                .and_then(|it| size_of_bar1(&it)),
            iommu: text("iommu_group/type"),
            redirects: None,
        }
    }
}

pub fn rdma_devices(host: &Host) -> Option<Vec<RdmaDevice>> {
    let dirs = match exists(host, "/sys/class/infiniband")? {
        true => host.list("/sys/class/infiniband").ok()?,
        false => Vec::new(),
    };
    let read = |dir: &PathBuf| {
        let device = host.resolve(dir.join("device")).unwrap_or_default();
        // A subfunction lies below its PCI device.
        let on_pci = device.ancestors().find(|dir| is_address(&file_name(dir)));
        let states = host
            .entries(dir.join("ports"))
            .into_iter()
            .filter_map(|it| value(host, it.join("state")));
        RdmaDevice {
            is_down: states
                .map(|state| !state.contains("ACTIVE"))
                .reduce(|a, b| a && b)
                .unwrap_or(false),
            name: file_name(dir),
            pci: on_pci.map(file_name),
            driver: on_pci.and_then(|dir| driver_of(host, dir)),
        }
    };
    Some(dirs.iter().map(read).collect())
}

pub fn devices(host: &Host, nics: &[RdmaDevice]) -> Option<Vec<PciDevice>> {
    let addresses: Vec<String> = host
        .list(DEVICES)
        .ok()?
        .iter()
        .map(|dir| file_name(dir))
        .collect();
    let is_an_rdma_device =
        |address: &str| nics.iter().any(|nic| nic.pci.as_deref() == Some(address));
    let vendor = |address: &str| parse_hex(&value(host, format!("{DEVICES}/{address}/vendor"))?);
    // A server has hundreds, of which most need no more than one look.
    let is_worth_reading = |address: &&String| {
        [NVIDIA, MELLANOX]
            .map(|it| Some(it.into()))
            .contains(&vendor(address))
            || is_an_rdma_device(address)
            || host.is_dir(format!("/proc/driver/nvidia/gpus/{address}"))
    };
    let worth_reading = addresses
        .iter()
        .filter(|it| is_address(it))
        .filter(is_worth_reading);
    let mut devices: Vec<PciDevice> = worth_reading.map(|it| PciDevice::read(host, it)).collect();
    devices.retain(|it| it.is_gpu || it.is_nic || is_an_rdma_device(&it.address));

    // Any that cannot be read might be the GPU.
    if devices.iter().all(|it| !it.is_gpu) && addresses.iter().any(|it| vendor(it).is_none()) {
        return None;
    }

    let bridges: BTreeSet<String> = devices
        .iter()
        .flat_map(|it| it.above.iter().skip(1).cloned())
        .collect();
    devices.extend(bridges.iter().map(|address| PciDevice {
        redirects: redirects(host, address),
        ..PciDevice::read(host, address)
    }));
    Some(devices)
}

/// Such as `0000:3b:00.0`.
fn is_address(text: &str) -> bool {
    let parts: Vec<&str> = text.split([':', '.']).collect();
    let is_hex =
        |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    parts.len() == 4 && text.len() <= 16 && parts.iter().all(is_hex)
}

fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

fn driver_of(host: &Host, dir: &Path) -> Option<String> {
    host.link(dir.join("driver"))
        .ok()
        .map(|target| file_name(&target))
}

/// NVIDIA's BAR1 is its second region. That is the third BAR where the first has 64 bits.
fn size_of_bar1(resource: &str) -> Option<u64> {
    resource.lines().skip(1).take(2).find_map(|line| {
        let mut numbers = line.split_whitespace().map(parse_hex);
        let (start, end) = (numbers.next()??, numbers.next()??);
        end.checked_sub(start)
            .filter(|size| *size > 0)?
            .checked_add(1)
    })
}

/// Goes down the extended capabilities to that of ACS. Users see only the first 64 bytes.
fn redirects(host: &Host, address: &str) -> Option<bool> {
    const ACS: u16 = 0xd;
    const REQUESTS_OR_COMPLETIONS: u16 = 0b1100;
    let mut config = Vec::new();
    let file = host.open(format!("{DEVICES}/{address}/config")).ok()?;
    file.take(4096)
        .read_to_end(&mut config)
        .ok()
        .filter(|len| *len >= 256)?;
    let word = |offset: usize| Some(u16::from_le_bytes(*config.get(offset..)?.first_chunk()?));
    let next =
        |offset: &usize| Some(usize::from(word(offset + 2)? >> 4)).filter(|next| *next >= 256);
    let mut capabilities = std::iter::successors(Some(256), next).take(1024);
    let control = capabilities
        .find(|offset| word(*offset) == Some(ACS))
        .and_then(|offset| word(offset + 6));
    Some(control.is_some_and(|control| control & REQUESTS_OR_COMPLETIONS != 0))
}
