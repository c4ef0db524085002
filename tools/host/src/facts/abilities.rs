// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What each model of GPU, and each NIC's driver, can do.

use super::{Facts, PciDevice, RdmaDevice};
use crate::gpu_source::is_working_driver;
use crate::pci::is_coherent_gpu;
use crate::peer_core::OFED_CORES;
use crate::version_numbers;

const GB10: u32 = 0x2e12;
const THOR: u32 = 0x2b00;
/// PCI ids rise with the generations.
const FIRST_TURING: u32 = 0x1e00;

/// A NIC's driver that can import dma-bufs.
struct Driver {
    /// The start of the PCI driver's name.
    prefix: &'static str,
    /// Its RDMA module.
    module: &'static str,
    /// libibverbs' name for that module.
    provider: &'static str,
    /// The first kernel in which it imports dma-bufs.
    first_kernel: [u64; 2],
}

#[rustfmt::skip]
static DRIVERS: [Driver; 8] = [
    // Every RDMA core that imports dma-bufs comes with an mlx5 that does.
    Driver { prefix: "mlx5", module: "mlx5_ib", provider: "mlx5", first_kernel: [0, 0] },
    Driver { prefix: "efa", module: "efa", provider: "efa", first_kernel: [5, 16] },
    Driver { prefix: "ice", module: "irdma", provider: "irdma", first_kernel: [6, 3] },
    Driver { prefix: "i40e", module: "irdma", provider: "irdma", first_kernel: [6, 3] },
    Driver { prefix: "idpf", module: "irdma", provider: "irdma", first_kernel: [6, 3] },
    Driver { prefix: "bnxt", module: "bnxt_re", provider: "bnxt_re", first_kernel: [6, 6] },
    Driver { prefix: "mana", module: "mana_ib", provider: "mana", first_kernel: [6, 15] },
    Driver { prefix: "ionic", module: "ionic_rdma", provider: "ionic", first_kernel: [6, 18] },
];

impl PciDevice {
    fn is_model(&self, names: &[&str]) -> bool {
        let model = self.model.as_deref().unwrap_or_default();
        model
            .split([' ', '-'])
            .any(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name)))
    }

    pub fn is_gb10(&self) -> bool {
        self.id == GB10 || self.is_model(&["GB10"])
    }

    /// It shares the host's memory, and is still a PCI device.
    pub fn is_integrated(&self) -> bool {
        self.is_gb10() || self.id == THOR || self.is_model(&["Thor"])
    }

    /// An HGX board with no NVSwitch on PCI, whose NVSwitches a ConnectX-7 manages.
    pub fn is_hgx_blackwell(&self) -> bool {
        self.is_model(&["B200", "B300"])
    }

    /// From ConnectX-8 on, a card has a PCIe switch of its own, with ACS settings that NVIDIA
    /// prescribes.
    pub fn is_connectx_with_switch(&self) -> bool {
        self.vendor == 0x15b3 && matches!(self.id, 0x1023 | 0x1025)
    }

    pub fn is_bound_gpu(&self) -> bool {
        self.driver.as_deref() == Some("nvidia") && !self.has_left_the_bus
    }

    pub fn is_coherent(&self) -> bool {
        is_coherent_gpu(self.id, self.model.as_deref())
    }

    pub fn has_gpudirect(&self) -> bool {
        !self.is_model(&["GeForce", "TITAN"]) && !self.is_integrated()
    }

    pub fn is_usable_gpu(&self) -> bool {
        self.has_gpudirect() && self.is_bound_gpu()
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

    pub fn provider(&self) -> Option<&'static str> {
        let mut others = ["erdma", "mlx4"].into_iter();
        let provider = driver_of(self).map(|driver| driver.provider);
        provider.or(others.find(|name| self.is_driven_by(name)))
    }

    /// A vendor's own driver may reach GPU memory in a way that nothing here shows.
    pub fn has_unknown_driver(&self) -> bool {
        self.has_vendor_driver && driver_of(self).is_none() && !self.is_mellanox()
    }
}

impl Facts {
    /// With a card in it, such a board is like any other host.
    pub fn is_jetson(&self) -> bool {
        self.system.is_tegra && self.gpus().next().is_none()
    }

    /// Jetson's GPU is not on PCI, and passes every test.
    pub fn any_gpu(&self, test: fn(&PciDevice) -> bool) -> Option<bool> {
        let on_pci = self.pci.as_ref().map(|_| self.own_gpus().any(test));
        self.is_jetson().then_some(true).or(on_pci)
    }

    /// It has a GPU, and RDMA can reach none of its GPUs' memory.
    pub fn has_only_host_memory(&self) -> bool {
        self.any_gpu(|_| true) == Some(true)
            && self.any_gpu(PciDevice::has_gpudirect) == Some(false)
    }

    /// Whether at least four GPUs share NVLink, over which one can use another's NIC.
    pub fn has_nvlink_board(&self) -> bool {
        let is_on_board = |gpu: &&PciDevice| {
            let model = gpu.model.as_deref().unwrap_or_default();
            gpu.is_hgx_blackwell() || model.contains("SXM") || model.contains("HBM3")
        };
        self.devices().any(PciDevice::is_nvswitch) || self.gpus().filter(is_on_board).count() >= 4
    }

    /// Whether rs_peermem can be built for the GPU driver, as far as that is known.
    pub fn suits_rs_peermem(&self) -> bool {
        let version = self.running.driver_version.as_deref();
        self.running.driver_has_nv_p2p != Some(false) && version.is_none_or(is_working_driver)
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
        let module = driver_of(nic).map(|driver| driver.module);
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
        let release = self.system.release();
        let is_enterprise = [".el", ".amzn"].iter().any(|tag| release.contains(tag));
        driver_of(nic).is_some_and(|driver| {
            release.is_empty()
                || is_enterprise
                || self.is_out_of_tree(driver.module)
                || version_numbers(release)[..] >= driver.first_kernel[..]
        })
    }

    /// Whether the NIC has a route to GPU memory, once the rest of the host provides one.
    pub fn could_serve(&self, nic: &RdmaDevice) -> bool {
        nic.has_unknown_driver()
            || nic.is_mellanox()
            || nic.is_efa()
            || self.asks_peer_core(nic)
            || self.imports_dma_bufs(nic)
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

fn driver_of(nic: &RdmaDevice) -> Option<&'static Driver> {
    DRIVERS.iter().find(|it| nic.is_driven_by(it.prefix))
}
