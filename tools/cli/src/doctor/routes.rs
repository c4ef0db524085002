// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verdict for each of the two ways to GPU memory.

use crate::facts::{version_numbers, Facts, PciDevice, RdmaDevice};
use clap::ValueEnum;
use serde::Serialize;

const GB10: u32 = 0x2e12;
/// PCI ids rise with the generations.
const FIRST_TURING: u32 = 0x1e00;

/// The NICs' PCI drivers whose RDMA half imports dma-bufs, and from which kernel.
const IMPORTERS: [(&str, [u64; 2]); 8] = [
    ("mlx5", [5, 12]),
    ("efa", [5, 16]),
    ("ice", [6, 3]),
    ("i40e", [6, 3]),
    ("idpf", [6, 3]),
    ("bnxt", [6, 6]),
    ("mana", [6, 15]),
    ("ionic", [6, 18]),
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum RouteName {
    /// ibv_reg_mr on a GPU pointer, through a peer-memory client
    PeerMemory,
    /// ibv_reg_dmabuf_mr, by the program or by `rs-peermem run`
    DmaBuf,
}

impl RouteName {
    pub fn title(self) -> &'static str {
        match self {
            Self::PeerMemory => "peer memory",
            Self::DmaBuf => "dma-buf",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Works,
    Shut,
    Unknown,
}

#[derive(Serialize)]
pub struct Route {
    pub state: State,
    pub reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Routes {
    pub peer_memory: Route,
    pub dma_buf: Route,
}

/// Whether it holds, if that is known, and what to say if it does not.
type Need = (Option<bool>, &'static str);

impl Route {
    fn given(needs: &[&[Need]], reason: String) -> Self {
        let first = |wanted| {
            needs
                .concat()
                .into_iter()
                .find(|(holds, _)| *holds == wanted)
        };
        let (state, reason) = match (first(Some(false)), first(None)) {
            (Some((_, lack)), _) => (State::Shut, lack.into()),
            (None, Some((_, lack))) => (State::Unknown, format!("it may be that {lack}")),
            (None, None) => (State::Works, reason),
        };
        Self { state, reason }
    }
}

impl Routes {
    pub fn of(facts: &Facts) -> Self {
        let (running, clients) = (&facts.running, facts.running.clients());
        let any_nic = |serves: &dyn Fn(&RdmaDevice) -> bool| {
            facts.rdma.as_ref().map(|it| it.iter().any(serves))
        };
        let any_gpu = |test: fn(&PciDevice) -> bool| {
            let on_pci = facts.pci.as_ref().map(|_| facts.gpus().any(test));
            is_tegra(facts).then_some(true).or(on_pci)
        };
        let parts = [
            (
                Some(!is_gb10(facts)),
                "NVIDIA supports no GPUDirect RDMA on the GB10",
            ),
            (
                Some(!is_bare_tegra(facts)),
                "Jetson's GPU has an interface of its own",
            ),
            (any_gpu(|_| true), "there is no NVIDIA GPU"),
            (any_gpu(is_capable), "no GPU here supports GPUDirect RDMA"),
            (any_gpu(is_usable), "NVIDIA's driver has no GPU"),
            (any_nic(&|_| true), "there is no RDMA device"),
            (Some(!lacks_uverbs(facts)), "ib_uverbs is not loaded"),
        ];
        let is_known = running.modules.is_some() || !clients.is_empty();
        let peer_memory = [
            (
                has_a_core(facts),
                "the RDMA stack that is running has no peer-memory core",
            ),
            (
                any_nic(&takes_peer_memory),
                "no NIC's driver asks the peer-memory core",
            ),
            (
                is_known.then_some(!clients.is_empty()),
                "no peer-memory client is loaded",
            ),
        ];
        let dma_buf = [
            (
                Some(!is_tegra(facts)),
                "Jetson's nv-p2p does not suit dma-buf",
            ),
            (
                running.driver_is_open,
                "the GPU driver is the proprietary one, which exports no dma-buf",
            ),
            (
                running.imports_dma_bufs,
                "the RDMA stack that is running imports no dma-buf",
            ),
            (
                any_nic(&|nic| takes_dma_bufs(facts, nic)),
                "no NIC's driver imports dma-bufs",
            ),
        ];
        let for_whom = match running.rs_peermem_backend.as_deref() {
            Some("dma-buf") => "by CUDA's export, or by rs_peermem's",
            _ => "by CUDA's export",
        };
        Self {
            peer_memory: Route::given(
                &[&parts, &peer_memory],
                format!("through {}", clients.join(" and ")),
            ),
            dma_buf: Route::given(&[&parts, &dma_buf], for_whom.into()),
        }
    }

    pub fn all(&self) -> [(RouteName, &Route); 2] {
        [
            (RouteName::PeerMemory, &self.peer_memory),
            (RouteName::DmaBuf, &self.dma_buf),
        ]
    }

    pub fn any_works(&self) -> bool {
        self.all()
            .iter()
            .any(|(_, route)| route.state == State::Works)
    }
}

/// A client that is loaded shows that there is one.
pub fn has_a_core(facts: &Facts) -> Option<bool> {
    let by_a_client = (!facts.running.clients().is_empty()).then_some(true);
    by_a_client.or(facts.running.has_peer_core)
}

pub fn lacks_uverbs(facts: &Facts) -> bool {
    let running = &facts.running;
    let by_the_list = running.module("ib_core").is_some() && running.module("ib_uverbs").is_none();
    by_the_list && running.has_uverbs == Some(false)
}

pub fn is_gb10(facts: &Facts) -> bool {
    facts
        .gpus()
        .any(|gpu| gpu.id == GB10 || gpu.model.as_ref().is_some_and(|it| it.contains("GB10")))
}

/// With a card in it, such a board is like any other host.
pub fn is_tegra(facts: &Facts) -> bool {
    facts.system.is_tegra && facts.gpus().next().is_none()
}

/// rs_peermem is the only client that knows its interface.
pub fn is_bare_tegra(facts: &Facts) -> bool {
    is_tegra(facts) && facts.running.rs_peermem_backend.is_none()
}

pub fn is_capable(gpu: &PciDevice) -> bool {
    !gpu.model
        .as_ref()
        .is_some_and(|model| model.contains("GeForce") || model.contains("TITAN"))
}

pub fn is_usable(gpu: &PciDevice) -> bool {
    is_capable(gpu) && gpu.driver.as_deref() == Some("nvidia")
}

pub fn suits_the_open_driver(gpu: &PciDevice) -> bool {
    gpu.id >= FIRST_TURING
}

/// Where sysfs does not say, the device's usual name does.
fn is_driven_by(nic: &RdmaDevice, driver: &str) -> bool {
    nic.driver.as_ref().unwrap_or(&nic.name).starts_with(driver)
}

/// OFED up to 4.9 also has mlx4.
pub fn takes_peer_memory(nic: &RdmaDevice) -> bool {
    is_driven_by(nic, "mlx5") || is_driven_by(nic, "mlx4")
}

/// Enterprise kernels have newer drivers than their numbers say.
pub fn takes_dma_bufs(facts: &Facts, nic: &RdmaDevice) -> bool {
    let release = facts.system.kernel.as_deref().unwrap_or_default();
    let goes_by_its_number = !release.is_empty() && !release.contains(".el");
    IMPORTERS.iter().any(|(driver, first)| {
        let is_too_old =
            *driver != "mlx5" && goes_by_its_number && version_numbers(release)[..] < first[..];
        is_driven_by(nic, driver) && !is_too_old
    })
}
