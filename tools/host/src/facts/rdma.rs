// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RDMA devices and their ports.

use super::roce::Roce;
use crate::pci::enclosing_device;
use crate::sysfs::{counters, exists, high_counts, link_name, thousandths, value, Counters};
use crate::{file_name, version_numbers, Host};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// The counters run from the driver's load, and a sound link gathers a few errors over the months.
/// These are the counts from which one is reported.
const ERROR_LIMITS: [(&str, u64); 6] = [
    ("excessive_buffer_overrun_errors", 10),
    ("link_downed", 10),
    ("link_error_recovery", 10),
    ("local_link_integrity_errors", 10),
    ("port_rcv_errors", 1000),
    ("symbol_error", 1000),
];

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct RdmaDevice {
    pub name: String,
    /// Both are `None` for a software device.
    pub pci: Option<String>,
    pub driver: Option<String>,
    /// It has ports, and none is active.
    pub is_down: bool,
    pub ports: Vec<Port>,
    pub firmware: Option<String>,
    /// ConnectX-8's SMI devices are in sysfs, and have no verbs device.
    pub has_verbs: Option<bool>,
    /// Whether that verbs device is in `/dev/infiniband`.
    pub has_device_node: Option<bool>,
    /// Amazon's `efa` calls nv-p2p itself, with no peer-memory core.
    pub pins_gpu_memory: Option<bool>,
    /// Its PCI driver is not from the kernel's tree.
    pub has_vendor_driver: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Port {
    pub number: u32,
    /// Such as `ACTIVE`, `INIT` or `DOWN`.
    pub state: Option<String>,
    /// Such as `LinkUp`, `Polling` or `Disabled`.
    pub physical_state: Option<String>,
    /// Meaningless unless the port is active.
    pub megabits_per_second: Option<u32>,
    pub link_layer: Option<String>,
    /// Not read for a virtual function, which shares its port.
    pub errors: Option<Counters>,
    /// Read only for an active Ethernet port.
    pub roce: Option<Roce>,
}

impl Port {
    /// Each counter that was read, with its count if that is high enough to report.
    pub fn error_counts(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> + '_ {
        high_counts(self.errors.as_ref(), &ERROR_LIMITS)
    }

    pub fn is_down(&self) -> bool {
        match (&self.state, &self.physical_state) {
            (Some(state), _) => !state.starts_with("ACTIVE"),
            (None, physical) => physical.as_ref().is_some_and(|state| state != "LinkUp"),
        }
    }

    pub fn is_infiniband(&self) -> bool {
        self.link_layer.as_deref() == Some("InfiniBand")
    }

    pub fn is_ethernet(&self) -> bool {
        self.link_layer.as_deref() == Some("Ethernet")
    }

    pub fn lacks_gid(&self) -> bool {
        self.roce.as_ref().is_some_and(|roce| roce.gid.is_none())
    }

    fn read(host: &Host, dir: &Path, is_virtual_function: bool) -> Option<Self> {
        // A state is like `4: ACTIVE`.
        let state = |file| Some(value(host, dir.join(file))?.split_once(": ")?.1.into());
        let errors = match is_virtual_function {
            true => Some(Counters::new()),
            false => counters(host, &dir.join("counters"), &ERROR_LIMITS),
        };
        Some(Self {
            number: file_name(dir).parse().ok()?,
            state: state("state"),
            physical_state: state("phys_state"),
            megabits_per_second: value(host, dir.join("rate")).and_then(|it| thousandths(&it)),
            link_layer: value(host, dir.join("link_layer")),
            errors,
            roce: None,
        })
    }
}

impl RdmaDevice {
    pub fn all(host: &Host) -> Option<Vec<Self>> {
        let dirs = match exists(host, "/sys/class/infiniband")? {
            true => host.list("/sys/class/infiniband").ok()?,
            false => Vec::new(),
        };
        // A device that cannot be placed would pass for a software one.
        for dir in &dirs {
            host.checked(|| drop(host.resolve(dir.join("device"))))?;
        }
        let verbs = verbs_devices(host);
        let read = |dir: PathBuf| Self::read(host, &dir, verbs.as_ref());
        Some(dirs.into_iter().map(read).collect())
    }

    /// The ports that are not known to be down.
    pub fn live_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| !port.is_down())
    }

    /// The live ports that are not known to lack a GID.
    pub fn usable_ports(&self) -> impl Iterator<Item = &Port> {
        self.live_ports().filter(|port| !port.lacks_gid())
    }

    /// It has a live port, and none with a GID.
    pub fn lacks_gid(&self) -> bool {
        self.live_ports().next().is_some() && self.usable_ports().next().is_none()
    }

    /// The rate of its fastest live port, in Mb/s.
    pub fn rate(&self) -> Option<u32> {
        self.live_ports()
            .filter_map(|port| port.megabits_per_second)
            .max()
    }

    /// Sorts `mlx5_2` before `mlx5_10`.
    pub fn sort_key(&self) -> (Vec<&str>, Vec<u64>) {
        let words = self.name.split(|c: char| c.is_ascii_digit());
        let words = words.filter(|word| !word.is_empty());
        (words.collect(), version_numbers(&self.name))
    }

    /// Where sysfs does not say, the device's usual name does.
    pub fn is_driven_by(&self, driver: &str) -> bool {
        self.driver
            .as_ref()
            .unwrap_or(&self.name)
            .starts_with(driver)
    }

    fn read(host: &Host, dir: &Path, verbs: Option<&HashMap<String, String>>) -> Self {
        let name = file_name(dir);
        let parent = host.resolve(dir.join("device")).unwrap_or_default();
        let on_pci = enclosing_device(&parent);
        let is_virtual_function = host.link(parent.join("physfn")).is_ok();
        let ports = host.entries(dir.join("ports")).into_iter();
        let mut ports: Vec<Port> = ports
            .filter_map(|dir| Port::read(host, &dir, is_virtual_function))
            .collect();
        for port in &mut ports {
            if port.is_ethernet() && !port.is_down() {
                port.roce = Roce::read(host, &name, port.number);
            }
        }
        let driver = on_pci.and_then(|dir| link_name(host, dir.join("driver")));
        let module = on_pci
            .and_then(|dir| link_name(host, dir.join("driver/module")))
            .or(driver.clone());
        let taint = module.and_then(|module| value(host, format!("/sys/module/{module}/taint")));
        let node = verbs.and_then(|verbs| verbs.get(&name));
        let has_node = |node| match exists(host, "/dev/infiniband")? {
            true => exists(host, Path::new("/dev/infiniband").join(node)),
            // A `/dev` without this is only a mount point.
            false => exists(host, "/dev/null")?.then_some(false),
        };
        // Older releases of the driver have `gdr` in place of `p2p`.
        let pins_gpu_memory = || {
            value(host, parent.join("p2p")).is_some_and(|provider| provider.starts_with("NVIDIA"))
                || value(host, parent.join("gdr")).is_some_and(|flag| flag == "1")
        };
        Self {
            is_down: !ports.is_empty() && ports.iter().all(Port::is_down),
            ports,
            pci: on_pci.map(file_name),
            driver,
            has_vendor_driver: taint.is_some_and(|taint| taint.contains('O')),
            firmware: value(host, dir.join("fw_ver")),
            has_verbs: verbs.map(|_| node.is_some()),
            has_device_node: node.and_then(has_node),
            pins_gpu_memory: host.checked(pins_gpu_memory),
            name,
        }
    }
}

/// Such as `uverbs0`, by the name of its RDMA device. `None` if there are none to go by.
fn verbs_devices(host: &Host) -> Option<HashMap<String, String>> {
    let read = || {
        let dirs = host.entries("/sys/class/infiniband_verbs").into_iter();
        let named = dirs.filter_map(|dir| Some((value(host, dir.join("ibdev"))?, file_name(&dir))));
        named.collect::<HashMap<_, _>>()
    };
    host.checked(read).filter(|devices| !devices.is_empty())
}
