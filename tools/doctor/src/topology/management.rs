// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tells the NICs that carry the GPUs' traffic from those for management and storage.
//!
//! No file says what a NIC is for. So like cards form a kind, and a kind is for management if
//! another kind is plainly the better one. A doubt leaves both in the GPUs' service.

use rs_peermem_host::facts::PciDevice;
use std::collections::{BTreeMap, BTreeSet};

/// In Mb/s. A GPU fabric is at least this fast.
const FAST: u32 = 100_000;
/// Nobody fits this many like cards and leaves them all uncabled.
const MANY_CARDS: usize = 4;
const BLUEFIELDS: std::ops::RangeInclusive<u32> = 0xa2d0..=0xa2df;
const INFINIBAND_CLASS: u32 = 0x0207;

/// Why a card is taken not to carry the GPUs' traffic.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Management {
    NvSwitch,
    ProbablyNvSwitch,
    AzureFrontEnd,
    NoRoute,
    Slower,
    BesideDeadFabric,
    Uncabled,
}

impl Management {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NvSwitch => "its VPD says that it manages the NVSwitches",
            Self::ProbablyNvSwitch => {
                "it looks like the card that manages the NVSwitches, which only root can confirm"
            }
            Self::AzureFrontEnd => "it has Azure's name for the front-end NIC",
            Self::NoRoute => {
                "another NIC's driver is known to reach GPU memory, and its own is not"
            }
            Self::Slower => "other NICs are at least twice as fast",
            Self::BesideDeadFabric => {
                "NICs that are nearer to the GPUs, more numerous or InfiniBand are all down"
            }
            Self::Uncabled => "all of its kind are down, and live NICs are as near to the GPUs",
        }
    }
}

/// Cards are alike if they have one model and one link type, and all or none share a GPU's switch.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Key {
    model: (u32, u32),
    class: Option<u32>,
    pub is_near: bool,
}

impl Key {
    pub fn of(card: &PciDevice, is_near: bool) -> Self {
        Self {
            model: (card.vendor, card.id),
            class: card.class,
            is_near,
        }
    }

    /// A BlueField away from the GPUs' switches usually serves the front-end network.
    pub fn is_front_end(self) -> bool {
        BLUEFIELDS.contains(&self.model.1) && !self.is_near
    }
}

pub struct Kind {
    /// Known spares, and those that are set aside for guests, do not count.
    pub cards: usize,
    /// The GPUs that share a switch with one of the cards.
    pub near_gpus: BTreeSet<usize>,
    pub is_live: bool,
    /// How many live cards run at each rate, in Mb/s.
    pub rates: BTreeMap<u32, usize>,
    key: Key,
}

impl Kind {
    pub fn new(key: Key) -> Self {
        Self {
            cards: 0,
            near_gpus: BTreeSet::new(),
            is_live: false,
            rates: BTreeMap::new(),
            key,
        }
    }

    fn is_infiniband(&self) -> bool {
        self.key.class == Some(INFINIBAND_CLASS)
    }

    pub fn top_rate(&self) -> Option<u32> {
        self.rates.keys().next_back().copied()
    }

    /// Whether more than half of the live cards run at the top rate.
    pub fn has_a_usual_rate(&self) -> bool {
        let at_top = self.rates.values().next_back().unwrap_or(&0);
        2 * at_top > self.rates.values().sum()
    }

    /// What `other` shows of this kind, if it shows it not to be for the GPUs.
    pub fn yields_to(&self, other: &Self) -> Option<Management> {
        match (self.is_live, other.is_live) {
            (true, true) if self.is_outrun_by(other) => Some(Management::Slower),
            (true, false) if self.is_lesser_than_dead(other) => Some(Management::BesideDeadFabric),
            (false, true) if self.is_spare_beside(other) => Some(Management::Uncabled),
            _ => None,
        }
    }

    /// Whether `other` is under the switch of every GPU that this kind is near.
    fn is_covered_by(&self, other: &Self) -> bool {
        self.near_gpus.is_subset(&other.near_gpus)
    }

    fn is_slow(&self) -> bool {
        self.top_rate().is_some_and(|rate| rate < FAST)
    }

    /// The more numerous kind yields only if it is both slow and no nearer.
    fn is_outrun_by(&self, other: &Self) -> bool {
        let rates = self.top_rate().zip(other.top_rate());
        let has_half_the_rate =
            rates.is_some_and(|(own, theirs)| theirs >= FAST && theirs / 2 >= own);
        has_half_the_rate
            && match self.cards <= other.cards {
                true => self.is_slow() || self.is_covered_by(other),
                false => self.is_slow() && self.is_covered_by(other),
            }
    }

    /// A dead fabric has no rate, and must not make the management NIC look like the fabric.
    fn is_lesser_than_dead(&self, dead: &Self) -> bool {
        let is_nearer = dead.near_gpus.len() > self.near_gpus.len();
        let is_better = is_nearer || dead.is_infiniband() && !self.is_infiniband();
        let has_more = dead.cards > self.cards;
        self.is_covered_by(dead)
            && match self.is_slow() {
                true => has_more || is_better && dead.cards > 0,
                false => has_more && (is_nearer || dead.cards >= MANY_CARDS),
            }
    }

    fn is_spare_beside(&self, live: &Self) -> bool {
        self.is_covered_by(live)
            && !live.is_lesser_than_dead(self)
            && (self.key.is_front_end() || !live.key.is_front_end())
    }
}
