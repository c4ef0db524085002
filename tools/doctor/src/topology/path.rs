// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The way that data takes between a GPU and a NIC.

use itertools::Itertools;
use rs_peermem_host::facts::{Distance, Facts, PciDevice, Soc};
use rs_peermem_host::iommu::driver_maps_bar1;
use rs_peermem_host::version_numbers;
use std::collections::HashMap;

/// From this driver on, a PCIe GPU under one of the root complexes of [`Soc`] is refused.
const FIRST_DRIVER_TO_REFUSE: u64 = 580;

/// Why no data can take a path.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Obstacle {
    Iommu,
    Chipset,
}

#[derive(Clone, Copy)]
pub struct Path {
    pub distance: Distance,
    /// Whether ACS on the way sends the traffic up to the root complex.
    pub redirects: Option<bool>,
    /// The lanes of the narrowest link.
    pub width: Option<u32>,
    pub is_data_direct: bool,
    /// For the addresses that the GPU driver itself gives a NIC.
    pub obstacle: Option<Obstacle>,
    /// The IOMMU is in the way, unless this GPU driver maps its memory there.
    pub is_in_doubt: bool,
}

/// The PCI devices of a host.
pub struct Bus<'a> {
    facts: &'a Facts,
    by_address: HashMap<&'a str, &'a PciDevice>,
    data_direct: Vec<&'a PciDevice>,
}

impl<'a> Bus<'a> {
    pub fn of(facts: &'a Facts) -> Self {
        Self {
            facts,
            by_address: facts.devices().map(|it| (&*it.address, it)).collect(),
            data_direct: facts.devices().filter(|it| it.is_data_direct()).collect(),
        }
    }

    pub fn device(&self, address: &str) -> Option<&'a PciDevice> {
        self.by_address.get(address).copied()
    }

    /// The bridge at the upper end of the device's link.
    pub fn port_of(&self, device: &PciDevice) -> Option<&'a PciDevice> {
        self.device(device.above.last()?)
    }

    /// The Data Direct function under the GPU's own switch.
    pub fn data_direct_beside(&self, gpu: &PciDevice) -> Option<&'a PciDevice> {
        let functions = self.data_direct.iter().copied();
        let beside = functions.filter(|function| gpu.shares_switch_with(function));
        beside.min_by_key(|function| gpu.bridges_to(function).len())
    }

    /// Whether the driver would give `nic` addresses of `gpu` that the IOMMU does not know.
    pub fn leaves_unmapped(&self, gpu: &PciDevice, nic: &PciDevice) -> Option<bool> {
        let (release, running) = (self.facts.system.release(), &self.facts.running);
        if !nic.is_translated() || gpu.is_coherent() {
            return Some(false);
        }
        let version = running.gpu_driver_version();
        driver_maps_bar1(release, version, running.driver_skips_iommu).map(|maps| !maps)
    }

    pub fn path(&self, gpu: &PciDevice, nic: &'a PciDevice) -> Path {
        let serves_nic =
            |it: &&PciDevice| it.data_direct_for.iter().flatten().contains(&nic.address);
        let data_direct = self.data_direct_beside(gpu).filter(serves_nic);
        let nic = data_direct.unwrap_or(nic);

        let bridges = gpu.bridges_to(nic).into_iter();
        let bridges: Vec<_> = bridges
            .map(|bridge| self.device(bridge)?.redirects)
            .collect();
        let redirects = match bridges.contains(&Some(true)) {
            // Data Direct needs the redirection, and translated requests bypass it.
            _ if data_direct.is_some() => Some(false),
            true => Some(true),
            false => (!bridges.contains(&None)).then_some(false),
        };
        let ends = [(nic, gpu), (gpu, nic)];
        let ends = ends.iter().take(if gpu.is_coherent() { 1 } else { 2 });
        let links = ends.flat_map(|(one, other)| {
            let own_switches = one.switches().filter(|it| !other.above.contains(it));
            own_switches.chain([&one.address])
        });

        let distance = gpu.distance(nic);
        let is_placed = !gpu.above.is_empty() && !nic.above.is_empty();
        let crosses_root = is_placed && !distance.is_under_switches();
        let reaches_iommu = crosses_root || redirects == Some(true);
        let is_blocked = if reaches_iommu {
            self.leaves_unmapped(gpu, nic)
        } else {
            Some(false)
        };
        let obstacle = if crosses_root && self.refuses_chipset(gpu) {
            Some(Obstacle::Chipset)
        } else {
            (is_blocked == Some(true)).then_some(Obstacle::Iommu)
        };
        Path {
            distance,
            redirects,
            width: links
                .filter_map(|link| Some(self.device(link)?.width?.0))
                .min(),
            is_data_direct: data_direct.is_some(),
            obstacle,
            is_in_doubt: is_blocked.is_none(),
        }
    }

    fn refuses_chipset(&self, gpu: &PciDevice) -> bool {
        let (system, running) = (&self.facts.system, &self.facts.running);

        matches!(system.soc, Some(Soc::Grace | Soc::Ampere))
            && !system.is_virtual
            && !gpu.is_coherent()
            && running.driver_skips_topology_check == Some(false)
            && version_numbers(running.gpu_driver_version()).first()
                >= Some(&FIRST_DRIVER_TO_REFUSE)
    }
}
