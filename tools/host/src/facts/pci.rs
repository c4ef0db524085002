// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPUs and NICs, and their places on PCIe.

use super::vpd::Vpd;
use crate::iommu::is_translating;
use crate::pci::{
    acs_redirects, bridges_between, device_dir, devices_above, gpu_information, is_pci_address,
    size_of_bar1, PCI_DEVICES,
};
use crate::sysfs::{
    counters, exists, field, hex, high_counts, link_name, number, thousandths, value, Counters,
};
use crate::{file_name, Host};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::thread;

const NVIDIA: u32 = 0x10de;
const MELLANOX: u32 = 0x15b3;
const AMAZON: u32 = 0x1d0f;
const OTHER_BRIDGE_CLASS: u32 = 0x0680;
const DATA_DIRECT: (u32, u32) = (MELLANOX, 0x2100);
/// The counts from which AER's errors are reported. Hardware corrects the first kind.
const AER_LIMITS: [(&str, u64); 3] = [
    ("aer_dev_correctable", 1000),
    ("aer_dev_fatal", 1),
    ("aer_dev_nonfatal", 1),
];

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct PciDevice {
    pub address: String,
    /// The root complex, such as `pci0000:00`, and then each bridge on the way down.
    pub above: Vec<String>,
    pub vendor: u32,
    pub id: u32,
    pub is_gpu: bool,
    /// Of a model that does RDMA, whether or not it has an RDMA device.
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
    /// The class and the subclass.
    pub class: Option<u32>,
    /// The link's speed in MT/s: now, and at most.
    pub speed: Option<(u32, u32)>,
    /// The totals of PCIe's Advanced Error Reporting (AER).
    pub errors: Option<Counters>,
    pub iommu_group: Option<u32>,
    /// `None` unless it is a virtual function of that device.
    pub physical_function: Option<String>,
    /// Its VPD says that it manages the NVSwitches. Only root can read that.
    pub is_for_nvswitch: bool,
    /// For a Data Direct function, the addresses of its NIC. Only root can read those.
    pub data_direct_for: Option<Vec<String>>,
    /// Its VPD was read, as it always is for root.
    pub has_read_vpd: bool,
    /// Its configuration space reads as all ones, as after Xid 79.
    pub has_left_the_bus: bool,
    /// For a GPU, whether this container was given it.
    pub has_device_node: Option<bool>,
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

impl Distance {
    /// The traffic need not go up to a root complex.
    pub fn is_under_switches(self) -> bool {
        self <= Self::Switches
    }

    /// As `nvidia-smi topo` and NCCL have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Switch => "PIX",
            Self::Switches => "PXB",
            Self::RootComplex => "PHB",
            Self::NumaNode => "NODE",
            Self::System => "SYS",
        }
    }
}

impl PciDevice {
    /// `rdma` has the address of each RDMA device.
    pub fn all(host: &Host, rdma: &BTreeSet<&str>) -> Option<Vec<Self>> {
        let dirs = host.list(PCI_DEVICES).ok()?;
        let hex = |address: &str, file| hex::<u32>(host, device_dir(address).join(file));
        let addresses = dirs
            .iter()
            .map(|dir| file_name(dir))
            .filter(|name| is_pci_address(name));
        let vendors = addresses.map(|address| (address.clone(), hex(&address, "vendor")));
        let vendors: BTreeMap<String, Option<u32>> = host.checked(|| vendors.collect())?;
        // A device of the same model as an RDMA device is a NIC, even with no driver.
        let model = |address: &str| (*vendors.get(address)?).zip(hex(address, "device"));
        let nic_models: BTreeSet<_> = rdma.iter().filter_map(|address| model(address)).collect();

        // A server has hundreds of devices, of which most need no more than one look.
        let mut devices = Vec::new();
        for (address, vendor) in &vendors {
            let is_nic = rdma.contains(&**address)
                || nic_models.iter().any(|(known, _)| Some(*known) == *vendor)
                    && model(address).is_some_and(|model| nic_models.contains(&model));
            if is_nic
                || matches!(vendor, Some(NVIDIA | MELLANOX | AMAZON))
                || host.is_dir(format!("/proc/driver/nvidia/gpus/{address}"))
            {
                let mut device = Self::read(host, address);
                device.is_nic |= is_nic;
                devices.push(device);
            }
        }
        devices.retain(|device| {
            device.is_gpu || device.is_nic || device.is_data_direct() || device.is_nvswitch()
        });
        for device in &mut devices {
            // A virtual function's vendor and device always read as all ones, so this looks further.
            let header = host.start_of(device_dir(&device.address).join("config"), 16);
            device.has_left_the_bus = header.is_ok_and(|bytes| bytes == [0xff; 16]);
        }

        // Any that cannot be read might be the GPU.
        if devices.iter().all(|device| !device.is_gpu) && vendors.values().any(Option::is_none) {
            return None;
        }
        add_vpd(host, &mut devices);

        let above = devices
            .iter()
            .flat_map(|device| device.above.iter().skip(1));
        let bridges: BTreeSet<String> = above.cloned().collect();
        devices.extend(bridges.iter().map(|address| Self {
            redirects: acs_redirects(host, &device_dir(address)),
            ..Self::read(host, address)
        }));
        Some(devices)
    }

    /// ConnectX-8's second path into the host: a function of its own, under the GPU's switch.
    pub fn is_data_direct(&self) -> bool {
        (self.vendor, self.id) == DATA_DIRECT
    }

    pub fn is_nvswitch(&self) -> bool {
        (self.vendor, self.class) == (NVIDIA, Some(OTHER_BRIDGE_CLASS))
    }

    /// Each counter that was read, with its count if that is high enough to report.
    pub fn error_counts(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> + '_ {
        high_counts(self.errors.as_ref(), &AER_LIMITS)
    }

    /// Whether its IOMMU domain is of type `DMA` or `DMA-FQ`.
    pub fn is_translated(&self) -> bool {
        self.iommu.as_deref().is_some_and(is_translating)
    }

    /// The address without the function. A card's functions share one link.
    pub fn slot(&self) -> &str {
        self.address.split('.').next().unwrap_or_default()
    }

    pub fn distance(&self, other: &Self) -> Distance {
        let has_one_root = !self.above.is_empty() && self.above.first() == other.above.first();
        let has_one_node = self.numa_node.is_some() && self.numa_node == other.numa_node;
        match bridges_between(&self.above, &other.above) {
            Some(bridges) if bridges.len() <= 2 => Distance::Switch,
            Some(_) => Distance::Switches,
            None if has_one_root => Distance::RootComplex,
            None if has_one_node => Distance::NumaNode,
            None => Distance::System,
        }
    }

    /// Whether traffic between the two need not go up to a root complex.
    pub fn shares_switch_with(&self, other: &Self) -> bool {
        self.distance(other).is_under_switches()
    }

    /// Those that traffic between the two crosses, if it need not go up to a root complex.
    pub fn bridges_to<'a>(&'a self, other: &'a Self) -> Vec<&'a String> {
        bridges_between(&self.above, &other.above).unwrap_or_default()
    }

    /// The switches' upstream ports above it. Each has a link of its own, as the device has.
    pub fn switches(&self) -> impl Iterator<Item = &String> {
        self.above.iter().skip(2).step_by(2)
    }

    fn read(host: &Host, address: &str) -> Self {
        let dir = device_dir(address);
        let text = |file: &str| value(host, dir.join(file));
        let number = |file: &str| number::<u32>(host, dir.join(file));
        let hex = |file: &str| hex::<u32>(host, dir.join(file));
        let speed = |file: &str| thousandths(&text(file)?);
        let lanes = |file: &str| number(file).filter(|lanes| (1..=32).contains(lanes));

        let information = gpu_information(host, address);
        let [vendor, id] = ["vendor", "device"].map(|file| hex(file).unwrap_or(0));
        let class = hex("class").map(|class| class >> 8);
        let base_class = class.map(|class| class >> 8);
        let is_gpu = information.is_some() || (vendor, base_class) == (NVIDIA, Some(3));
        let is_efa = (vendor, id >> 4) == (AMAZON, 0xefa);
        // A sandbox may show the driver's files, and no driver in sysfs.
        let in_sandbox = || {
            let is_hidden = information.is_some() && !host.is_dir("/sys/bus/pci/drivers/nvidia");
            is_hidden.then(|| "nvidia".into())
        };
        Self {
            address: address.into(),
            above: devices_above(host, &dir),
            vendor,
            id,
            is_gpu,
            is_nic: (vendor, base_class) == (MELLANOX, Some(2)) || is_efa,
            driver: link_name(host, dir.join("driver")).or_else(in_sandbox),
            model: information.and_then(|text| field(&text, "Model").map(Into::into)),
            numa_node: number("numa_node"),
            width: lanes("current_link_width").zip(lanes("max_link_width")),
            bar1_bytes: is_gpu.then(|| size_of_bar1(host, address)).flatten(),
            iommu: text("iommu_group/type"),
            class,
            speed: speed("current_link_speed").zip(speed("max_link_speed")),
            errors: counters(host, &dir, &AER_LIMITS),
            iommu_group: link_name(host, dir.join("iommu_group")).and_then(|it| it.parse().ok()),
            physical_function: link_name(host, dir.join("physfn")),
            ..Self::default()
        }
    }
}

/// The NIC's firmware serves its VPD four bytes at a time, so all are read at once.
fn add_vpd(host: &Host, devices: &mut [PciDevice]) {
    let mut cards: Vec<&mut PciDevice> = devices.iter_mut().collect();
    cards.retain(|it| it.vendor == MELLANOX && host.is_file(device_dir(&it.address).join("vpd")));
    cards.retain(|card| card.physical_function.is_none());
    let vpds: Vec<Option<Vpd>> = thread::scope(|scope| {
        let read = |card: &&mut PciDevice| {
            let dir = device_dir(&card.address);
            scope.spawn(move || Vpd::read(host, &dir))
        };
        let readers: Vec<_> = cards.iter().map(read).collect();
        readers
            .into_iter()
            .map(|reader| reader.join().ok()?)
            .collect()
    });
    let uuids = vpds.iter().map(|vpd| vpd.as_ref()?.card_uuid.as_ref());
    let nics = cards.iter().zip(uuids).filter(|(card, _)| card.is_nic);
    let nics: Vec<_> = nics
        .map(|(card, uuid)| (card.address.clone(), uuid))
        .collect();
    for (card, vpd) in cards.into_iter().zip(&vpds) {
        let Some(vpd) = vpd else { continue };
        (card.has_read_vpd, card.is_for_nvswitch) = (true, vpd.is_for_nvswitch);
        if card.is_data_direct() && vpd.card_uuid.is_some() {
            let same = nics
                .iter()
                .filter(|(_, uuid)| *uuid == vpd.card_uuid.as_ref());
            card.data_direct_for = Some(same.map(|(address, _)| address.clone()).collect());
        }
    }
}

/// A container's `/dev` has only its own GPUs. Some runtimes also hide the others in `/proc`.
pub(super) fn find_gpu_nodes(host: &Host, devices: &mut [PciDevice]) {
    let gpus = devices.iter_mut().filter(|device| device.is_gpu);
    let gpus: Vec<_> = gpus
        .map(|gpu| (gpu_information(host, &gpu.address), gpu))
        .collect();
    let shows_some = gpus.iter().any(|(information, _)| information.is_some());
    for (information, gpu) in gpus {
        gpu.has_device_node = match information {
            Some(information) => field(&information, "Device Minor")
                .and_then(|minor| exists(host, format!("/dev/nvidia{minor}"))),
            None => shows_some.then_some(false),
        };
    }
}
