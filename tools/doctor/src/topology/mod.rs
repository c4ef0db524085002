// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which NIC serves which GPU. `doctor` and `topo` both go by this.

mod management;
mod path;

pub use management::Management;
pub use path::{Bus, Obstacle, Path};

use crate::routes::Route;
use management::{Key, Kind};
use rs_peermem_host::facts::{Facts, PciDevice, RdmaDevice};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Of equally near kinds of card, the lesser is the GPUs': no front-end one, and the most numerous.
type Rank = (bool, Reverse<usize>);

pub struct Nic<'a> {
    pub rdma: &'a RdmaDevice,
    /// `None` for a software device.
    pub device: Option<&'a PciDevice>,
    /// The physical function, if this is a virtual function of a card on this host.
    pub parent: Option<&'a PciDevice>,
    /// Why it is taken for a management NIC, if it is.
    pub management: Option<Management>,
    /// Like NICs are faster.
    is_slow: bool,
    rank: Rank,
}

impl Nic<'_> {
    /// Whether a program here can open it.
    pub fn is_accessible(&self) -> bool {
        self.rdma.has_verbs != Some(false) && self.rdma.has_device_node != Some(false)
    }

    /// Whether a job could use it now, and should.
    pub fn is_ready(&self) -> bool {
        self.is_accessible() && !self.rdma.is_down && self.management.is_none()
    }
}

/// The functions in one PCI slot, with their virtual functions.
pub struct Card<'a> {
    pub device: &'a PciDevice,
    /// Empty if its RDMA driver is not running. A virtual function is listed only to stand in for
    /// physical ones that are hidden or down.
    pub rdma: Vec<&'a RdmaDevice>,
    /// Why it is taken for a management NIC, if it is.
    pub management: Option<Management>,
    /// The rate of like cards in Mb/s, if this one should have it too and is slower.
    pub expected_rate: Option<u32>,
    key: Key,
    rank: Rank,
}

impl Card<'_> {
    pub fn is_live(&self) -> bool {
        self.rdma.iter().any(|nic| !nic.is_down)
    }

    pub fn rate(&self) -> Option<u32> {
        self.rdma.iter().filter_map(|nic| nic.rate()).max()
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.key == other.key
    }

    fn is_sound(&self) -> bool {
        self.is_live() && self.expected_rate.is_none()
    }
}

pub struct Topology<'a> {
    pub facts: &'a Facts,
    pub bus: Bus<'a>,
    /// In the order of their addresses.
    pub gpus: Vec<&'a PciDevice>,
    /// In the natural order of their names.
    pub nics: Vec<Nic<'a>>,
    pub cards: Vec<Card<'a>>,
}

impl<'a> Topology<'a> {
    pub fn of(facts: &'a Facts) -> Self {
        Self::with_spares(facts, &[])
    }

    /// A dead card whose address is in `spares` is known not to be for the GPUs.
    pub fn with_spares(facts: &'a Facts, spares: &[String]) -> Self {
        let (bus, gpus): (_, Vec<_>) = (Bus::of(facts), facts.gpus().collect());
        let parent = |device: &PciDevice| bus.device(device.physical_function.as_ref()?);
        let read = |rdma: &'a RdmaDevice| {
            let device = rdma.pci.as_ref().and_then(|address| bus.device(address));
            Nic {
                rdma,
                device,
                parent: device.and_then(parent),
                management: None,
                is_slow: false,
                rank: Rank::default(),
            }
        };
        let mut nics: Vec<Nic<'a>> = facts.nics().map(read).collect();
        nics.sort_by_cached_key(|nic| nic.rdma.sort_key());

        let mut slots: BTreeMap<&str, (&PciDevice, Vec<&RdmaDevice>)> = BTreeMap::new();
        let with_verbs = nics.iter().filter(|nic| nic.rdma.has_verbs != Some(false));
        let (own, virtuals): (Vec<_>, Vec<_>) = with_verbs.partition(|nic| nic.parent.is_none());
        for nic in own.into_iter().chain(virtuals) {
            let Some(device) = nic.parent.or(nic.device) else {
                continue;
            };
            let (_, rdma) = slots.entry(device.slot()).or_insert((device, Vec::new()));
            if nic.parent.is_none()
                || !nic.rdma.is_down && rdma.iter().all(|it| it.is_down)
                || rdma.is_empty()
            {
                rdma.push(nic.rdma);
            }
        }
        // A container may be shown only some of the RDMA devices.
        let is_hidden =
            |device: &PciDevice| facts.system.container.is_some() && device.driver.is_some();
        for device in facts
            .devices()
            .filter(|it| it.is_nic && facts.rdma.is_some())
        {
            if parent(device).is_none() && !is_hidden(device) {
                slots.entry(device.slot()).or_insert((device, Vec::new()));
            }
        }

        let mut topology = Self {
            facts,
            bus,
            gpus,
            nics,
            cards: Vec::new(),
        };
        topology.classify(slots.into_values(), spares);
        topology
    }

    /// Makes the cards, and marks each card and NIC that is for management, or slow.
    fn classify(
        &mut self,
        slots: impl Iterator<Item = (&'a PciDevice, Vec<&'a RdmaDevice>)>,
        spares: &[String],
    ) {
        let mut kinds: BTreeMap<Key, Kind> = BTreeMap::new();
        let mut cannot_serve = Vec::new();
        for (device, rdma) in slots {
            let is_near = |gpu: &usize| {
                self.bus
                    .path(self.gpus[*gpu], device)
                    .distance
                    .is_under_switches()
            };
            let near_gpus: Vec<usize> = (0..self.gpus.len()).filter(is_near).collect();
            let mut card = Card {
                device,
                rdma,
                management: device.is_for_nvswitch.then_some(Management::NvSwitch),
                expected_rate: None,
                rank: Rank::default(),
                key: Key::of(device, !near_gpus.is_empty()),
            };
            if card.rdma.iter().any(|nic| nic.name.starts_with("mlx5_an")) {
                card.management = Some(Management::AzureFrontEnd);
            }
            if !card.rdma.iter().all(|nic| self.facts.could_serve(nic)) {
                cannot_serve.push(self.cards.len());
            } else if card.management.is_none() {
                let kind = kinds.entry(card.key).or_insert(Kind::new(card.key));
                let is_spare = !card.is_live() && spares.contains(&device.address)
                    || device.driver.as_deref() == Some("vfio-pci");
                kind.cards += usize::from(!is_spare);
                kind.near_gpus.extend(near_gpus);
                kind.is_live |= card.is_live();
                kind.rates.extend(card.rate());
            }
            self.cards.push(card);
        }
        for index in cannot_serve.into_iter().filter(|_| !kinds.is_empty()) {
            self.cards[index]
                .management
                .get_or_insert(Management::NoRoute);
        }

        let mut marks = HashMap::new();
        for card in &mut self.cards {
            let mut top_rate = None;
            if let Some(kind) = kinds.get(&card.key) {
                card.management = card
                    .management
                    .or_else(|| kinds.values().find_map(|other| kind.yields_to(other)));
                top_rate = kind.top_rate();
                card.rank = (card.key.is_front_end(), Reverse(kind.cards));
                let is_slower = |top: &u32| card.rate().is_some_and(|rate| rate < *top);
                let is_judged =
                    card.key.is_near || kind.has_a_usual_rate() || kind.cards == self.gpus.len();
                card.expected_rate = top_rate.filter(|top| is_judged && is_slower(top));
            }
            marks.insert(card.device.slot(), (card.management, top_rate, card.rank));
        }
        for nic in &mut self.nics {
            let mark = nic
                .parent
                .or(nic.device)
                .and_then(|device| marks.get(device.slot()));
            let (management, top_rate, rank) = mark.copied().unwrap_or_default();
            (nic.management, nic.rank) = (management, rank);
            nic.is_slow = nic
                .rdma
                .rate()
                .zip(top_rate)
                .is_some_and(|(rate, top)| rate <= top / 2);
        }
    }

    pub fn usable_gpus(&self) -> impl Iterator<Item = &'a PciDevice> + '_ {
        self.gpus.iter().copied().filter(|gpu| gpu.is_usable_gpu())
    }

    /// The cards that are meant to carry the GPUs' traffic.
    pub fn data_cards(&self) -> impl Iterator<Item = &Card<'a>> {
        self.cards.iter().filter(|card| card.management.is_none())
    }

    /// Whether some NIC for GPU traffic passes `test`. A management NIC counts only if the others have
    /// no RDMA device to ask.
    pub fn any_data_nic(&self, test: impl Fn(&Nic<'_>) -> bool) -> Option<bool> {
        let has_any = self.nics.iter().any(|nic| nic.management.is_none());
        let mut nics = self
            .nics
            .iter()
            .filter(|nic| nic.management.is_none() || !has_any);
        self.facts.rdma.as_ref().map(|_| nics.any(test))
    }

    /// Whether the NIC's driver takes `route`.
    pub fn takes(&self, route: Route, nic: &Nic<'_>) -> bool {
        let (facts, nic) = (self.facts, nic.rdma);
        match route {
            Route::PeerMemory => {
                facts.asks_peer_core(nic) || facts.pins_by_itself(nic) == Some(true)
            }
            Route::DmaBuf => facts.imports_dma_bufs(nic),
        }
    }

    /// Whether some NIC for `route` passes `test`. If no driver takes the route, every NIC is asked.
    pub fn any_nic_for(&self, route: Route, test: impl Fn(&Nic<'a>) -> bool) -> bool {
        let mut nics: Vec<_> = self
            .nics
            .iter()
            .filter(|nic| nic.rdma.has_verbs != Some(false))
            .collect();
        if nics.iter().any(|nic| self.takes(route, nic)) {
            nics.retain(|nic| self.takes(route, nic));
        }
        nics.is_empty() || nics.into_iter().any(test)
    }

    /// `None` for a software device.
    pub fn path(&self, gpu: &PciDevice, nic: &Nic<'a>) -> Option<Path> {
        Some(self.bus.path(gpu, nic.device?))
    }

    /// The ready NICs that suit `gpu` best, of those that `serve`. All are equally good.
    pub fn best_of(&self, gpu: &PciDevice, serves: impl Fn(&Nic<'a>) -> bool) -> Vec<&Nic<'a>> {
        let rank = |nic: &Nic<'a>| {
            let path = self.path(gpu, nic)?;
            let speed = Reverse((nic.rdma.rate(), path.width));
            Some((
                path.obstacle,
                nic.is_slow,
                path.distance,
                nic.rank,
                nic.parent.is_some(),
                path.redirects,
                speed,
            ))
        };
        let ready = self.nics.iter().filter(|nic| nic.is_ready() && serves(nic));
        let ranked: Vec<_> = ready.filter_map(|nic| Some((rank(nic)?, nic))).collect();
        let best = ranked.iter().map(|(rank, _)| *rank).min();
        let equals = ranked.into_iter().filter(|(rank, _)| Some(*rank) == best);
        equals.map(|(_, nic)| nic).collect()
    }

    /// The same, of all that could serve some route.
    pub fn best(&self, gpu: &PciDevice) -> Vec<&Nic<'a>> {
        self.best_of(gpu, |nic| self.facts.could_serve(nic.rdma))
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
        let link_layer = |nic: &'a RdmaDevice| nic.live_ports().next()?.link_layer.as_ref();
        let usual = most_common(nics.iter().map(|nic| link_layer(nic))).flatten();
        nics.retain(|nic| link_layer(nic) == usual);
        nics.sort_by_cached_key(|nic| nic.sort_key());
        nics.dedup_by_key(|nic| &nic.name);
        nics
    }

    /// The indices of the GPU's own cards: the nearest, live or not, of the likeliest kind.
    fn own_cards(&self, gpu: &PciDevice) -> Vec<usize> {
        let cards = self
            .cards
            .iter()
            .enumerate()
            .filter(|(_, card)| card.management.is_none());
        let rank = |card: &Card<'a>| (self.bus.path(gpu, card.device).distance, card.rank);
        let best = cards.clone().map(|(_, card)| rank(card)).min();
        cards
            .filter(|(_, card)| Some(rank(card)) == best)
            .map(|(index, _)| index)
            .collect()
    }

    /// The cards that are some GPU's own.
    pub fn cards_in_use(&self) -> impl Iterator<Item = &Card<'a>> {
        let own: BTreeSet<usize> = self
            .usable_gpus()
            .flat_map(|gpu| self.own_cards(gpu))
            .collect();
        own.into_iter().map(|index| &self.cards[index])
    }

    /// The nearest card that is meant for `gpu`, live or not.
    pub fn own_card(&self, gpu: &PciDevice) -> Option<&Card<'a>> {
        self.own_cards(gpu).first().map(|index| &self.cards[*index])
    }

    /// Each card that is down, slow or unbound and that some GPUs miss, with those GPUs.
    ///
    /// GPUs with the same own cards need one each, and as many as the other GPUs have. A further
    /// card, such as an uncabled one for storage, is not missed.
    pub fn failed_cards(&self) -> Vec<(&Card<'a>, Vec<&'a PciDevice>)> {
        let mut groups: BTreeMap<Vec<usize>, Vec<&PciDevice>> = BTreeMap::new();
        for gpu in self.usable_gpus() {
            groups.entry(self.own_cards(gpu)).or_default().push(gpu);
        }
        let sound = |cards: &Vec<usize>| {
            cards
                .iter()
                .filter(|it| self.cards[**it].is_sound())
                .count()
        };
        let usual = groups
            .keys()
            .map(Vec::len)
            .min()
            .min(groups.keys().map(sound).max());
        let mut failed: BTreeMap<usize, Vec<&PciDevice>> = BTreeMap::new();
        for (cards, gpus) in &groups {
            if sound(cards) < usual.unwrap_or(0).max(gpus.len().min(cards.len())) {
                for index in cards.iter().filter(|index| !self.cards[**index].is_sound()) {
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
    let mut counts: BTreeMap<T, usize> = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
        .into_iter()
        .max_by_key(|(_, count)| *count)
        .map(|(item, _)| item)
}
