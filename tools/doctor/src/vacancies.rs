// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether the devices that a host has lost are the ones that `--ignore` names.
//!
//! A device that has left the bus leaves no trace of its own, and a name that is absent may never
//! have meant a device of this host. But where each GPU has a switch and a NIC to itself, the lost
//! one's partner is now alone under that switch, which gives the lost one's number and address.

use crate::ignore::{Device, Ignored};
use itertools::Itertools;
use rs_peermem_host::facts::PciDevice;
use std::collections::HashSet;

pub struct Losses {
    pub ignored: usize,
    /// There are others, and `--ignore` has absent names that the user may mean for them.
    pub is_in_doubt: bool,
}

/// `present` are the rest of the `lost` devices' sort, and `partners` those of the other sort.
/// `number_of` gives a name's place among the sort, in the order of addresses.
pub fn losses(
    (present, partners): (&[&PciDevice], &[&PciDevice]),
    lost: usize,
    ignored: &Ignored,
    number_of: impl Fn(&Device) -> Option<usize>,
) -> Losses {
    let numbers: HashSet<usize> = ignored.absent.iter().filter_map(number_of).collect();
    // A card that has lost only its RDMA device is still on the bus.
    let absent = ignored.absent.iter().filter_map(Device::address);
    let addresses: HashSet<u64> = absent
        .chain(&ignored.devices)
        .filter_map(|it| as_number(it))
        .collect();
    let is_ignored = |vacancy: &&Vacancy| {
        numbers.contains(&vacancy.number) || !addresses.is_disjoint(&vacancy.addresses)
    };
    let vacancies = vacancies(present, partners, lost).unwrap_or_default();
    let count = vacancies.iter().filter(is_ignored).count();
    Losses {
        ignored: count,
        is_in_doubt: lost.min(ignored.absent.len()) > count,
    }
}

struct Vacancy {
    number: usize,
    /// Where the device would be, if it is as far from its partner as in one of the whole pairs.
    addresses: HashSet<u64>,
}

/// `None` unless the host looks like pairs, of which `lost` have lost one half.
fn vacancies(present: &[&PciDevice], partners: &[&PciDevice], lost: usize) -> Option<Vec<Vacancy>> {
    let (mut alone, mut offsets, mut shapes) = (partners.to_vec(), HashSet::new(), HashSet::new());
    // A card for storage may be alone too, under a switch that is not like the GPUs'.
    let shape =
        |it: &PciDevice| Some((it.above.len(), offset(&it.address, it.switches().next()?)?));
    for device in present {
        let beside = partners.iter().filter(|it| it.shares_switch_with(device));
        // Its partner may be among the other sort's losses.
        let Some(partner) = beside.at_most_one().ok()? else {
            continue;
        };
        alone.swap_remove(alone.iter().position(|it| it.address == partner.address)?);
        offsets.insert(offset(&device.address, &partner.address)?);
        shapes.insert(shape(partner));
    }
    if alone.len() != lost || !alone.iter().all(|it| shapes.contains(&shape(it))) {
        return None;
    }
    alone.sort_by_key(|partner| &partner.address);
    let vacancy = |(earlier_losses, partner): (usize, &PciDevice)| {
        let before = present.iter().filter(|it| it.address < partner.address);
        let base = as_number(&partner.address)?;
        Some(Vacancy {
            number: before.count() + earlier_losses,
            addresses: offsets.iter().map(|it| it.wrapping_add(base)).collect(),
        })
    };
    alone.into_iter().enumerate().map(vacancy).collect()
}

fn as_number(address: &str) -> Option<u64> {
    u64::from_str_radix(&address.replace([':', '.'], ""), 16).ok()
}

fn offset(address: &str, from: &str) -> Option<u64> {
    Some(as_number(address)?.wrapping_sub(as_number(from)?))
}
