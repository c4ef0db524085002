// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Groups RDMA devices into cards, and marks those that are for management or are slow.

use super::management::{Key, Kind, Management};
use super::path::Bus;
use rs_peermem_host::facts::{Facts, PciDevice, RdmaDevice};
use rs_peermem_host::group;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

const CONNECTX_7: u32 = 0x1021;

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
    pub(super) is_slow: bool,
    pub(super) rank: Rank,
}

impl<'a> Nic<'a> {
    /// Whether a program here can open it.
    pub fn is_accessible(&self) -> bool {
        self.rdma.has_verbs != Some(false) && !self.lacks_node()
    }

    /// It is in sysfs, and `/dev/infiniband` has no node for it.
    pub fn lacks_node(&self) -> bool {
        self.rdma.has_device_node == Some(false)
    }

    /// Neither a virtual function of a card on this host, nor a device without verbs.
    pub fn is_physical(&self) -> bool {
        self.parent.is_none() && self.rdma.has_verbs != Some(false)
    }

    /// Whether it is for GPU traffic, can be opened, and has a live port.
    pub fn is_live(&self) -> bool {
        self.is_accessible()
            && !self.rdma.is_down
            && self.management.is_none()
            && self.device.is_none_or(|device| !device.has_left_the_bus)
    }

    /// Whether a job could use it now, and should.
    pub fn is_ready(&self) -> bool {
        self.is_live() && !self.rdma.lacks_gid()
    }

    fn card(&self) -> Option<&'a PciDevice> {
        self.parent.or(self.device)
    }
}

/// The functions in one PCI slot, with their virtual functions.
pub struct Card<'a> {
    pub device: &'a PciDevice,
    /// Empty if its RDMA driver is not running. A virtual function is listed only to stand in for
    /// physical ones that are hidden or down.
    pub rdma: Vec<&'a RdmaDevice>,
    pub management: Option<Management>,
    /// The rate of like cards in Mb/s, if this one should have it too and is slower.
    pub expected_rate: Option<u32>,
    /// Like cards have the same.
    pub key: Key,
    pub(super) rank: Rank,
}

impl Card<'_> {
    pub fn is_live(&self) -> bool {
        self.rdma.iter().any(|nic| !nic.is_down)
    }

    /// It is bound to vfio-pci, for a guest.
    pub fn is_set_aside(&self) -> bool {
        self.device.driver.as_deref() == Some("vfio-pci")
    }

    pub fn lacks_gid(&self) -> bool {
        self.is_live() && self.rdma.iter().all(|nic| nic.is_down || nic.lacks_gid())
    }

    pub fn rate(&self) -> Option<u32> {
        self.rdma.iter().filter_map(|nic| nic.rate()).max()
    }

    pub(super) fn is_sound(&self) -> bool {
        self.is_live() && !self.lacks_gid() && self.expected_rate.is_none()
    }
}

/// The NICs are in the natural order of their names.
pub fn classify<'a>(
    facts: &'a Facts,
    bus: &Bus<'a>,
    spares: &[String],
) -> (Vec<Nic<'a>>, Vec<Card<'a>>) {
    let nic = |rdma: &'a RdmaDevice| {
        let device = rdma.pci.as_ref().and_then(|address| bus.device(address));
        let parent = device.and_then(|device| bus.device(device.physical_function.as_ref()?));
        Nic {
            rdma,
            device,
            parent,
            management: None,
            is_slow: false,
            rank: Rank::default(),
        }
    };
    let mut nics: Vec<Nic<'a>> = facts.nics().map(nic).collect();
    nics.sort_by_cached_key(|nic| nic.rdma.sort_key());

    let (mut cards, kinds) = cards_and_kinds(facts, bus, slots(facts, bus, &nics), spares);
    let verdict = |kind: &Kind| kinds.values().find_map(|other| kind.yields_to(other));
    let verdicts: BTreeMap<Key, _> = kinds
        .iter()
        .map(|(key, kind)| (*key, verdict(kind)))
        .collect();
    let (gpus, mut marks) = (facts.gpus().count(), HashMap::new());
    for card in &mut cards {
        let kind = kinds.get(&card.key);
        let top_rate = kind.and_then(Kind::top_rate);
        if let Some(kind) = kind {
            card.management = card.management.or(verdicts[&card.key]);
            card.rank = (card.key.is_front_end(), Reverse(kind.cards));
            let is_slower = |top: &u32| card.rate().is_some_and(|rate| rate < *top);
            let is_judged = card.key.is_near || kind.has_a_usual_rate() || kind.cards == gpus;
            card.expected_rate = top_rate.filter(|top| is_judged && is_slower(top));
        }
        marks.insert(card.device.slot(), (card.management, top_rate, card.rank));
    }
    for nic in &mut nics {
        let mark = nic.card().and_then(|device| marks.get(device.slot()));
        let (management, top_rate, rank) = mark.copied().unwrap_or_default();
        (nic.management, nic.rank) = (management, rank);
        let rates = nic.rdma.rate().zip(top_rate);
        nic.is_slow = rates.is_some_and(|(rate, top)| rate <= top / 2);
    }
    keep_accessible(&mut cards, &nics);
    (nics, cards)
}

type Slot<'a> = (&'a PciDevice, Vec<&'a RdmaDevice>);

fn slots<'a>(facts: &'a Facts, bus: &Bus<'a>, nics: &[Nic<'a>]) -> Vec<Slot<'a>> {
    let mut slots: BTreeMap<&str, Slot<'a>> = BTreeMap::new();
    let with_verbs = nics.iter().filter(|nic| nic.rdma.has_verbs != Some(false));
    let (physicals, virtuals): (Vec<_>, Vec<_>) = with_verbs.partition(|nic| nic.parent.is_none());
    for nic in physicals.into_iter().chain(virtuals) {
        let Some(device) = nic.card() else {
            continue;
        };
        let (_, rdma) = slots.entry(device.slot()).or_insert((device, Vec::new()));
        let stands_in = !nic.rdma.is_down && rdma.iter().all(|other| other.is_down);
        if nic.parent.is_none() || stands_in || rdma.is_empty() {
            rdma.push(nic.rdma);
        }
    }
    // A container may be shown only some of the RDMA devices.
    let is_hidden =
        |device: &PciDevice| facts.system.container.is_some() && device.driver.is_some();
    let cards = facts.devices().filter(|device| device.is_nic);
    for device in cards.filter(|_| facts.rdma.is_some()) {
        let parent = device.physical_function.as_ref();
        let has_parent = parent.is_some_and(|address| bus.device(address).is_some());
        if !has_parent && !is_hidden(device) {
            slots.entry(device.slot()).or_insert((device, Vec::new()));
        }
    }
    slots.into_values().collect()
}

/// A card that is for management by itself belongs to no kind.
fn cards_and_kinds<'a>(
    facts: &'a Facts,
    bus: &Bus<'a>,
    slots: Vec<Slot<'a>>,
    spares: &[String],
) -> (Vec<Card<'a>>, BTreeMap<Key, Kind>) {
    let gpus: Vec<&PciDevice> = facts.gpus().collect();
    let is_known_to_serve = |nic: &&RdmaDevice| facts.could_serve(nic) && !nic.has_unknown_driver();
    let has_known_card = slots.iter().any(|(device, rdma)| {
        plain_role(&gpus, device, rdma).is_none() && rdma.iter().all(is_known_to_serve)
    });
    let (mut cards, mut kinds) = (Vec::new(), BTreeMap::new());
    for (device, rdma) in slots {
        let is_near = |gpu: &usize| bus.path(gpus[*gpu], device).distance.is_under_switches();
        let near_gpus: Vec<usize> = (0..gpus.len()).filter(is_near).collect();
        let key = Key::of(device, !near_gpus.is_empty());
        let may_serve = |nic: &&RdmaDevice| {
            is_known_to_serve(nic) || nic.has_unknown_driver() && (key.is_near || !has_known_card)
        };
        let serves = rdma.iter().all(may_serve);
        let management = plain_role(&gpus, device, &rdma)
            .or((!serves && has_known_card).then_some(Management::NoRoute));
        let card = Card {
            device,
            rdma,
            management,
            expected_rate: None,
            rank: Rank::default(),
            key,
        };
        if serves && management.is_none() {
            let kind = kinds.entry(key).or_insert(Kind::new(key));
            let is_spare =
                !card.is_live() && spares.contains(&device.address) || card.is_set_aside();
            kind.cards += usize::from(!is_spare);
            kind.near_gpus.extend(near_gpus);
            kind.is_live |= card.is_live();
            if let Some(rate) = card.rate() {
                *kind.rates.entry(rate).or_default() += 1;
            }
        }
        cards.push(card);
    }
    (cards, kinds)
}

/// What the card itself shows of its role.
fn plain_role(gpus: &[&PciDevice], card: &PciDevice, rdma: &[&RdmaDevice]) -> Option<Management> {
    let is_like_nvswitch_manager = || {
        let is_narrow = card.width.is_some_and(|(_, most)| most <= 2);
        card.id == CONNECTX_7
            && (rdma.len() == 4 || is_narrow)
            && gpus.iter().any(|gpu| gpu.is_hgx_blackwell())
            && !gpus.iter().any(|gpu| gpu.shares_switch_with(card))
    };
    if card.is_for_nvswitch {
        Some(Management::NvSwitch)
    } else if !card.has_read_vpd && is_like_nvswitch_manager() {
        Some(Management::ProbablyNvSwitch)
    } else {
        rdma.iter()
            .any(|nic| nic.name.starts_with("mlx5_an"))
            .then_some(Management::AzureFrontEnd)
    }
}

/// A container that was given only some NICs is judged by those, which may be virtual functions.
fn keep_accessible<'a>(cards: &mut Vec<Card<'a>>, nics: &[Nic<'a>]) {
    let accessible = nics.iter().filter(|nic| nic.is_accessible());
    let mut accessible = group(accessible.filter_map(|nic| Some((nic.card()?.slot(), nic.rdma))));
    if !accessible.is_empty() && nics.iter().any(Nic::lacks_node) {
        cards.retain_mut(|card| {
            card.rdma = accessible.remove(card.device.slot()).unwrap_or_default();
            !card.rdma.is_empty()
        });
    }
}
