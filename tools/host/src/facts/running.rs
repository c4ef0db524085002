// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the running kernel has loaded.

use crate::clients::{Clients, ModuleStatus, OURS};
use crate::gpu_driver::{DriverParameters, GET_PAGES};
use crate::kallsyms::exporters;
use crate::options::Backend;
use crate::peer_core::PEER_SYMBOLS;
use crate::sysfs::{exists, parse_hex, value};
use crate::Host;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const OF_INTEREST: [&str; 13] = [
    "bnxt_re",
    "efa",
    "ionic_rdma",
    "irdma",
    "mana_ib",
    "ib_",
    "mlx",
    "nouveau",
    "nv_peer_mem",
    "nvidia",
    "rdma_",
    "rs_peermem",
    "iw_cm",
];

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Module {
    pub name: String,
    pub users: Vec<String>,
    /// `O` for one from outside the kernel's tree, `P` for a proprietary one.
    pub taint: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Running {
    /// Those of the GPU and of RDMA, and their users.
    pub modules: Option<Vec<Module>>,
    pub has_peer_core: Option<bool>,
    pub imports_dma_bufs: Option<bool>,
    pub has_uverbs: Option<bool>,
    pub driver_version: Option<String>,
    pub driver_is_open: Option<bool>,
    /// `None` if rs_peermem is not loaded.
    pub rs_peermem_backend: Option<String>,
    pub has_memory_peers: Option<bool>,
    /// The modules that export a peer-memory core.
    pub peer_core_modules: Vec<String>,
    /// As OFED's `mlx5_core` states it. `None` for the kernel's own.
    pub ofed_version: Option<String>,
    /// `NVreg_GrdmaPciTopoCheckOverride`
    pub driver_skips_topology_check: Option<bool>,
    /// `None` if it is not loaded.
    pub rs_peermem: Option<ModuleStatus>,
    pub driver_has_nv_p2p: Option<bool>,
    /// `NVreg_DmaRemapPeerMmio` is 0, so the driver maps no BAR in the IOMMU.
    pub driver_skips_iommu: bool,
    /// Those that cannot name a device, a user or a path.
    pub driver_parameters: BTreeMap<String, String>,
    /// Of rs_peermem, or else of nvidia-peermem.
    pub client_parameters: BTreeMap<String, String>,
}

impl Running {
    pub fn of(host: &Host) -> Self {
        let symbols = host.text("/proc/kallsyms").ok();
        let symbols = symbols.filter(|text| text.split(' ').next().and_then(parse_hex).is_some());
        let exporters = |symbol| symbols.as_ref().map(|all| exporters(all, symbol));
        let cores = exporters(PEER_SYMBOLS[0]);
        let has_peer_core = cores.as_ref().map(|modules| !modules.is_empty());
        let peer_core_modules: Vec<String> = cores.into_iter().flatten().flatten().collect();
        let banner = value(host, "/proc/driver/nvidia/version");
        let is_version =
            |word: &&str| word.contains('.') && word.bytes().all(|it| b"0123456789.".contains(&it));
        let in_banner = banner
            .iter()
            .flat_map(|text| text.split_whitespace())
            .find(is_version);
        let status = ModuleStatus::of(host);
        let parameters = DriverParameters::of(host);
        let parameters = parameters.as_ref();
        let lists_driver = symbols
            .as_ref()
            .is_some_and(|all| all.contains("\t[nvidia]"));
        let mut running = Self {
            modules: modules(host, &peer_core_modules),
            has_peer_core,
            peer_core_modules,
            imports_dma_bufs: exporters("ib_umem_dmabuf_get").map(|modules| !modules.is_empty()),
            has_uverbs: exists(host, "/sys/class/infiniband_verbs"),
            driver_version: value(host, "/sys/module/nvidia/version").or(in_banner.map(Into::into)),
            driver_is_open: None,
            rs_peermem_backend: status.as_ref().and_then(|it| it.backend.clone()),
            rs_peermem: status,
            ofed_version: value(host, "/sys/module/mlx5_core/version"),
            driver_skips_topology_check: parameters.map(DriverParameters::skips_topology_check),
            driver_skips_iommu: parameters.is_some_and(DriverParameters::skips_iommu),
            driver_parameters: parameters
                .map(DriverParameters::impersonal)
                .unwrap_or_default(),
            client_parameters: Clients::of(host).parameters(host),
            driver_has_nv_p2p: exporters(GET_PAGES)
                .filter(|_| lists_driver)
                .map(|modules| !modules.is_empty()),
            has_memory_peers: exists(host, "/sys/kernel/mm/memory_peers"),
        };
        let by_taint = running
            .module("nvidia")
            .map(|driver| !driver.taint.contains('P'));
        let by_banner = banner.map(|banner| banner.contains("Open Kernel Module"));
        running.driver_is_open = by_taint.into_iter().chain(by_banner).min();
        running
    }

    pub fn module(&self, name: &str) -> Option<&Module> {
        self.modules.as_ref()?.iter().find(|it| it.name == name)
    }

    /// Empty if it is unknown.
    pub fn gpu_driver_version(&self) -> &str {
        self.driver_version.as_deref().unwrap_or_default()
    }

    /// Whether nv-p2p is Jetson's `nvidia-p2p.ko`.
    pub fn driver_is_tegra(&self) -> bool {
        self.module("nvidia_p2p").is_some()
    }

    /// The peer-memory clients that are loaded, by their true names.
    pub fn clients(&self) -> Vec<&'static str> {
        let backend = self.rs_peermem_backend.as_deref();
        let loaded = Clients::identify(|name| self.module(name).is_some(), backend.is_some());
        let ours = (backend == Some(Backend::PeerMemory.name())).then_some(OURS);
        ours.into_iter().chain(loaded.others).collect()
    }
}

/// A line is like `ib_core 1 2 rdma_cm,ib_uverbs, Live 0xffff (OE)`.
fn modules(host: &Host, cores: &[String]) -> Option<Vec<Module>> {
    let parse = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        fields.get(1)?.parse::<u64>().ok()?;
        let users = fields
            .get(3)?
            .split(',')
            .filter(|user| user.starts_with(char::is_alphanumeric));
        let taint = fields.last()?.strip_prefix('(').unwrap_or_default();
        Some(Module {
            name: fields[0].into(),
            users: users.map(Into::into).collect(),
            taint: taint.chars().filter(char::is_ascii_uppercase).collect(),
        })
    };
    let text = host.text("/proc/modules").ok()?;
    let lines = text.lines().filter(|line| !line.is_empty());
    let all: Vec<Module> = lines.map(parse).collect::<Option<_>>()?;
    let is_of_interest = |module: &&Module| {
        OF_INTEREST.iter().any(|it| module.name.starts_with(it)) || cores.contains(&module.name)
    };
    let users: Vec<&String> = all
        .iter()
        .filter(is_of_interest)
        .flat_map(|it| &it.users)
        .collect();
    let kept = all
        .iter()
        .filter(|module| is_of_interest(module) || users.contains(&&module.name));
    let with_its_taint = |module: &Module| Module {
        taint: value(host, format!("/sys/module/{}/taint", module.name))
            .unwrap_or(module.taint.clone()),
        ..module.clone()
    };
    Some(kept.map(with_its_taint).collect())
}
