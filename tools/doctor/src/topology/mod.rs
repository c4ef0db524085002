// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which NIC serves which GPU. `doctor` and `topo` both go by this.

mod cards;
mod management;
mod path;

pub use cards::{Card, Nic};
pub use management::{Key, Management};
pub use path::{Bus, Obstacle, Path};

use crate::routes::Route;
use itertools::Itertools;
use rs_peermem_host::clients::ModuleStatus;
use rs_peermem_host::facts::{Facts, PciDevice, RdmaDevice};
use rs_peermem_host::group;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

/// A GPU, and one of its nearest NICs.
pub struct Pair<'a> {
    pub gpu: &'a PciDevice,
    pub nic: &'a Nic<'a>,
    pub device: &'a PciDevice,
    pub path: Path,
}

pub struct Topology<'a> {
    pub facts: &'a Facts,
    pub bus: Bus<'a>,
    /// In the order of their addresses. In a container, only those that it has.
    pub gpus: Vec<&'a PciDevice>,
    /// In the natural order of their names.
    pub nics: Vec<Nic<'a>>,
    /// In a container, only those that it has.
    pub cards: Vec<Card<'a>>,
    /// By a GPU's address: the indices of its own cards, and of its nearest NICs.
    own_cards: HashMap<&'a str, Vec<usize>>,
    nearest: HashMap<&'a str, Vec<usize>>,
    has_only_host_memory: bool,
}

impl<'a> Topology<'a> {
    pub fn of(facts: &'a Facts) -> Self {
        Self::with_spares(facts, &[])
    }

    /// A dead card whose address is in `spares` is known not to be for the GPUs.
    pub fn with_spares(facts: &'a Facts, spares: &[String]) -> Self {
        let bus = Bus::of(facts);
        let (nics, cards) = cards::classify(facts, &bus, spares);
        let mut topology = Self {
            facts,
            bus,
            gpus: facts.own_gpus().collect(),
            nics,
            cards,
            own_cards: HashMap::new(),
            nearest: HashMap::new(),
            has_only_host_memory: facts.has_only_host_memory(),
        };
        for gpu in facts.own_gpus() {
            let own = topology.find_own_cards(gpu);
            let nearest = topology.find_nearest(gpu, |nic| topology.could_serve(nic));
            topology.own_cards.insert(&gpu.address, own);
            topology.nearest.insert(&gpu.address, nearest);
        }
        topology
    }

    /// Whether the NIC has a route, once the rest of the host provides one.
    pub fn could_serve(&self, nic: &Nic<'_>) -> bool {
        self.has_only_host_memory || self.facts.could_serve(nic.rdma)
    }

    pub fn usable_gpus(&self) -> impl Iterator<Item = &'a PciDevice> + '_ {
        self.gpus.iter().copied().filter(|gpu| gpu.is_usable_gpu())
    }

    /// The GPUs whose NICs are judged: the usable ones, or those that go through host memory.
    fn gpus_with_nics(&self) -> impl Iterator<Item = &'a PciDevice> + '_ {
        self.gpus
            .iter()
            .copied()
            .filter(|gpu| gpu.is_usable_gpu() || self.has_only_host_memory)
    }

    /// The cards that are meant to carry the GPUs' traffic.
    pub fn data_cards(&self) -> impl Iterator<Item = &Card<'a>> {
        self.cards.iter().filter(|card| card.management.is_none())
    }

    /// Whether some NIC for GPU traffic passes `test`. A management NIC counts only if the others
    /// have no RDMA device to ask.
    pub fn any_data_nic(&self, test: impl Fn(&Nic<'_>) -> bool) -> Option<bool> {
        let has_any = self.nics.iter().any(|nic| nic.management.is_none());
        let counts = |nic: &&Nic<'_>| nic.management.is_none() || !has_any;
        self.facts.rdma.as_ref()?;
        Some(self.nics.iter().filter(counts).any(test))
    }

    /// Whether the NIC's driver takes `route`.
    pub fn takes(&self, route: Route, nic: &Nic<'_>) -> bool {
        let (facts, nic) = (self.facts, nic.rdma);
        match route {
            Route::PeerMemory => {
                facts.asks_peer_core(nic) || facts.pins_by_itself(nic) == Some(true)
            }
            Route::DmaBuf => facts.imports_dma_bufs(nic),
            Route::HostMemory => true,
        }
    }

    /// Whether some NIC for `route` passes `test`. If no driver takes the route, every NIC is
    /// asked.
    pub fn any_nic_for(&self, route: Route, test: impl Fn(&Nic<'a>) -> bool) -> bool {
        let mut nics = self.nics.iter().collect_vec();
        nics.retain(|nic| nic.rdma.has_verbs != Some(false));
        if nics.iter().any(|nic| self.takes(route, nic)) {
            nics.retain(|nic| self.takes(route, nic));
        }
        nics.is_empty() || nics.into_iter().any(test)
    }

    /// `None` for a software device.
    pub fn path(&self, gpu: &PciDevice, nic: &Nic<'a>) -> Option<Path> {
        Some(self.bus.path(gpu, nic.device?))
    }

    /// Whether rs_peermem maps GPU memory in the IOMMU for that NIC on `route`.
    pub fn module_maps(&self, route: Route, nic: &Nic<'_>) -> bool {
        let running = &self.facts.running;
        let module = running.rs_peermem.as_ref();
        module.is_some_and(ModuleStatus::maps_through_iommu)
            && running.rs_peermem_backend.as_deref() == Some(route.name())
            && match route {
                Route::PeerMemory => {
                    running.clients().len() == 1 && self.facts.asks_peer_core(nic.rdma)
                }
                _ => self.takes(route, nic),
            }
    }

    /// Whether nothing is known to stop the NIC's traffic to the GPU's memory on `route`.
    pub fn reaches(&self, route: Route, gpu: &PciDevice, nic: &Nic<'a>) -> bool {
        let path = self.path(gpu, nic);
        path.is_none_or(|path| self.passes(route, &path, nic))
    }

    /// Whether no route gets past the obstacle on `path`, which ends at `nic`.
    pub fn is_blocked(&self, path: &Path, nic: &Nic<'a>) -> bool {
        let passes = |route: &Route| self.passes(*route, path, nic);
        !Route::OF_GPU.iter().any(passes)
    }

    fn passes(&self, route: Route, path: &Path, nic: &Nic<'a>) -> bool {
        match path.obstacle {
            None => true,
            Some(Obstacle::Iommu) => self.module_maps(route, nic),
            Some(Obstacle::Chipset) => false,
        }
    }

    fn find_nearest(&self, gpu: &PciDevice, serves: impl Fn(&Nic<'a>) -> bool) -> Vec<usize> {
        let rank = |nic: &Nic<'a>| {
            let path = self.path(gpu, nic)?;
            let speed = Reverse((nic.rdma.rate(), path.width));
            let role = (nic.rank, nic.parent.is_some());
            let nearness = (path.obstacle, nic.is_slow, path.distance);
            Some((nearness, role, path.redirects, speed))
        };
        let is_fit = |nic: &Nic<'a>| nic.device.is_some() && nic.is_ready() && serves(nic);
        let fit = self.nics.iter().positions(is_fit);
        fit.min_set_by_key(|index| rank(&self.nics[*index]))
    }

    /// The ready NICs that suit `gpu` best, whether or not they can reach it. All are equally good.
    pub fn nearest(&self, gpu: &PciDevice) -> impl Iterator<Item = &Nic<'a>> {
        let indices = self.nearest.get(&*gpu.address).into_iter().flatten();
        indices.map(|index| &self.nics[*index])
    }

    pub fn pairs(&self) -> Vec<Pair<'_>> {
        let mut pairs = Vec::new();
        for gpu in self.usable_gpus() {
            pairs.extend(self.nearest(gpu).filter_map(|nic| {
                Some(Pair {
                    gpu,
                    nic,
                    device: nic.device?,
                    path: self.path(gpu, nic)?,
                })
            }));
        }
        pairs
    }

    /// Those of the nearest that can reach it.
    pub fn best(&self, gpu: &PciDevice) -> Vec<&Nic<'a>> {
        let is_open = |nic: &&Nic<'a>| {
            let path = self.path(gpu, nic);
            path.is_none_or(|path| !self.is_blocked(&path, nic))
        };
        self.nearest(gpu).filter(is_open).collect()
    }

    /// The nearest NIC that reaches `gpu` on `route`.
    pub fn best_for(&self, route: Route, gpu: &PciDevice) -> Option<&Nic<'a>> {
        let serves = |nic: &Nic<'a>| self.takes(route, nic) && self.reaches(route, gpu, nic);
        self.find_nearest(gpu, serves)
            .first()
            .map(|index| &self.nics[*index])
    }

    /// One NIC for each GPU. Of equally good ones, a GPU gets the least used.
    pub fn assignment(&self) -> Vec<Option<&Nic<'a>>> {
        let mut uses: HashMap<&str, usize> = HashMap::new();
        let assign = |gpu: &&PciDevice| {
            let best = self.best(gpu).into_iter().filter(|_| gpu.is_usable_gpu());
            let nic = best.min_by_key(|nic| uses.get(&*nic.rdma.name).copied())?;
            *uses.entry(&nic.rdma.name).or_default() += 1;
            Some(nic)
        };
        self.gpus.iter().map(assign).collect()
    }

    /// The names of each GPU's best NICs, by its address. The one assigned to it is the first.
    pub fn nearest_by_gpu(&self) -> BTreeMap<String, Vec<String>> {
        let names = |(gpu, assigned): (&&PciDevice, Option<&Nic<'a>>)| {
            let nics = assigned.into_iter().chain(self.best(gpu));
            (
                gpu.address.clone(),
                nics.map(|nic| nic.rdma.name.clone()).collect(),
            )
        };
        self.gpus.iter().zip(self.assignment()).map(names).collect()
    }

    /// Every NIC that is as good as the best for some GPU, in the order of their names.
    pub fn nics_for_jobs(&self) -> Vec<&'a RdmaDevice> {
        let best = self.usable_gpus().flat_map(|gpu| self.best(gpu));
        let mut nics: Vec<_> = best.map(|nic| nic.rdma).collect();
        // A job cannot mix InfiniBand and RoCE.
        let link_layer = |nic: &'a RdmaDevice| nic.usable_ports().next()?.link_layer.as_ref();
        let usual = most_common(nics.iter().map(|nic| link_layer(nic))).flatten();
        nics.retain(|nic| link_layer(nic) == usual);
        nics.sort_by_cached_key(|nic| nic.sort_key());
        nics.dedup_by_key(|nic| &nic.name);
        nics
    }

    /// The indices of the GPU's own cards: the nearest, live or not, of the likeliest kind.
    fn find_own_cards(&self, gpu: &PciDevice) -> Vec<usize> {
        let rank = |card: &Card<'a>| (self.bus.path(gpu, card.device).distance, card.rank);
        let cards = self.cards.iter().positions(|it| it.management.is_none());
        cards.min_set_by_key(|index| rank(&self.cards[*index]))
    }

    fn own_cards(&self, gpu: &PciDevice) -> &[usize] {
        self.own_cards.get(&*gpu.address).map_or(&[], |cards| cards)
    }

    /// The cards that are some GPU's own.
    pub fn cards_in_use(&self) -> impl Iterator<Item = &Card<'a>> {
        let own = self.gpus_with_nics().flat_map(|gpu| self.own_cards(gpu));
        own.sorted().dedup().map(|index| &self.cards[*index])
    }

    /// The nearest card that is meant for `gpu`, live or not.
    pub fn own_card(&self, gpu: &PciDevice) -> Option<&Card<'a>> {
        self.own_cards(gpu).first().map(|index| &self.cards[*index])
    }

    /// Each card that is down, slow, unbound or without a GID, and that some GPUs miss, with those
    /// GPUs.
    ///
    /// GPUs with the same own cards need one each, and as many as the other GPUs have. A further
    /// card, such as an uncabled one for storage, is not missed.
    pub fn failed_cards(&self) -> Vec<(&Card<'a>, Vec<&'a PciDevice>)> {
        let groups = group(self.gpus_with_nics().map(|gpu| (self.own_cards(gpu), gpu)));
        let is_sound = |index: &&usize| self.cards[**index].is_sound();
        let sound = |cards: &&[usize]| cards.iter().filter(is_sound).count();
        let fewest = groups.keys().map(|cards| cards.len()).min();
        let usual = fewest.min(groups.keys().map(sound).max());
        let mut failed: BTreeMap<usize, Vec<&PciDevice>> = BTreeMap::new();
        for (cards, gpus) in &groups {
            if sound(cards) < usual.unwrap_or(0).max(gpus.len().min(cards.len())) {
                for index in cards.iter().filter(|index| !is_sound(index)) {
                    failed.entry(*index).or_default().extend(gpus);
                }
            }
        }
        failed
            .into_iter()
            .map(|(index, gpus)| (&self.cards[index], gpus))
            .collect()
    }
}

/// Of equally common items, the greatest.
pub fn most_common<T: Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let (_, item) = items.sorted().dedup_with_count().max()?;
    Some(item)
}
