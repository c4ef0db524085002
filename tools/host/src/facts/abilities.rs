// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What each model of GPU, and each NIC's driver, can do.

use super::{Facts, PciDevice, RdmaDevice};
use crate::pci::is_coherent_gpu;
use crate::peer_core::OFED_CORES;
use crate::version_numbers;

const GB10: u32 = 0x2e12;
/// PCI ids rise with the generations.
const FIRST_TURING: u32 = 0x1e00;

/// A NIC's PCI driver, its RDMA module, and the first kernel in which that imports dma-bufs.
const DRIVERS: [(&str, &str, [u64; 2]); 8] = [
    // Every RDMA core that imports dma-bufs comes with an mlx5 that does.
    ("mlx5", "mlx5_ib", [0, 0]),
    ("efa", "efa", [5, 16]),
    ("ice", "irdma", [6, 3]),
    ("i40e", "irdma", [6, 3]),
    ("idpf", "irdma", [6, 3]),
    ("bnxt", "bnxt_re", [6, 6]),
    ("mana", "mana_ib", [6, 15]),
    ("ionic", "ionic_rdma", [6, 18]),
];

impl PciDevice {
    fn is_model(&self, names: &[&str]) -> bool {
        let model = self.model.as_deref().unwrap_or_default();
        names.iter().any(|name| model.contains(name))
    }

    pub fn is_gb10(&self) -> bool {
        self.id == GB10 || self.is_model(&["GB10"])
    }

    pub fn is_coherent(&self) -> bool {
        is_coherent_gpu(self.id, self.model.as_deref())
    }

    pub fn has_gpudirect(&self) -> bool {
        !self.is_model(&["GeForce", "TITAN"])
    }

    pub fn is_usable_gpu(&self) -> bool {
        self.has_gpudirect() && self.driver.as_deref() == Some("nvidia")
    }

    /// The module that would give this NIC an RDMA device.
    pub fn rdma_module(&self) -> Option<&'static str> {
        match self.vendor {
            0x15b3 => Some("mlx5_ib"),
            0x1d0f => Some("efa"),
            0x14e4 => Some("bnxt_re"),
            0x1dd8 => Some("ionic_rdma"),
            0x8086 => Some("irdma"),
            _ => None,
        }
    }

    pub fn suits_the_open_driver(&self) -> bool {
        self.id >= FIRST_TURING
    }
}

impl RdmaDevice {
    pub fn is_efa(&self) -> bool {
        self.is_driven_by("efa")
    }

    /// OFED up to 4.9 also has mlx4.
    pub fn is_mellanox(&self) -> bool {
        self.is_driven_by("mlx5") || self.is_driven_by("mlx4")
    }
}

impl Facts {
    /// With a card in it, such a board is like any other host.
    pub fn is_jetson(&self) -> bool {
        self.system.is_tegra && self.gpus().next().is_none()
    }

    /// Jetson's GPU is not on PCI, and passes every test.
    pub fn any_gpu(&self, test: fn(&PciDevice) -> bool) -> Option<bool> {
        let on_pci = self.pci.as_ref().map(|_| self.gpus().any(test));
        self.is_jetson().then_some(true).or(on_pci)
    }

    /// Nobody can move or reseat a card. EFA exists only in EC2, bare metal included.
    pub fn is_guest_or_cloud(&self) -> bool {
        self.system.is_virtual || self.nics().any(RdmaDevice::is_efa)
    }

    /// A client that is loaded shows that there is one.
    pub fn has_peer_core(&self) -> Option<bool> {
        let by_a_client = (!self.running.clients().is_empty()).then_some(true);
        by_a_client.or(self.running.has_peer_core)
    }

    /// Whether `ibv_reg_mr` takes a GPU pointer with no core and no client, as Amazon's EFA does.
    pub fn pins_by_itself(&self, nic: &RdmaDevice) -> Option<bool> {
        let by_its_helper = self.running.module("efa_nv_peermem").map(|_| true);
        match nic.is_efa() {
            true => nic.pins_gpu_memory.or(by_its_helper),
            false => Some(false),
        }
    }

    /// Whether the NIC's driver asks the running peer-memory core. With none, whether it would ask
    /// OFED's.
    pub fn asks_peer_core(&self, nic: &RdmaDevice) -> bool {
        let running = &self.running;

        let module = driver_of(nic).map(|(_, module, _)| module);
        // Broadcom and AMD each ship a core as a module of its own, which their RDMA driver uses.
        let asks = |core: &String| {
            if OFED_CORES.contains(&&**core) {
                return nic.is_mellanox();
            }
            match (running.module(core).map(|core| &core.users[..]), module) {
                (_, None) => false,
                (Some([]) | None, Some(name)) => {
                    !nic.is_mellanox() && !nic.is_efa() && self.is_out_of_tree(name)
                }
                (Some(users), Some(name)) => users.iter().any(|user| user == name),
            }
        };
        match &running.peer_core_modules[..] {
            [] => nic.is_mellanox(),
            cores => cores.iter().any(asks),
        }
    }

    /// An enterprise kernel, or a vendor's own module, is newer than the kernel's number says.
    pub fn imports_dma_bufs(&self, nic: &RdmaDevice) -> bool {
        let release = self.system.kernel.as_deref().unwrap_or_default();
        let is_enterprise = [".el", ".amzn"].iter().any(|tag| release.contains(tag));
        driver_of(nic).is_some_and(|(_, module, first)| {
            release.is_empty()
                || is_enterprise
                || self.is_out_of_tree(module)
                || version_numbers(release)[..] >= first[..]
        })
    }

    /// Whether the NIC has a route to GPU memory, once the rest of the host provides one.
    pub fn could_serve(&self, nic: &RdmaDevice) -> bool {
        nic.is_mellanox() || nic.is_efa() || self.asks_peer_core(nic) || self.imports_dma_bufs(nic)
    }

    pub fn is_out_of_tree(&self, module: &str) -> bool {
        self.running
            .module(module)
            .is_some_and(|module| module.taint.contains('O'))
    }

    /// rs_peermem is the only client that knows Jetson's interface.
    pub fn is_jetson_without_client(&self) -> bool {
        self.is_jetson() && self.running.rs_peermem_backend.is_none()
    }
}

fn driver_of(nic: &RdmaDevice) -> Option<(&'static str, &'static str, [u64; 2])> {
    DRIVERS
        .into_iter()
        .find(|(driver, ..)| nic.is_driven_by(driver))
}
