// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sorts nodes into hardware types. A node that has lost devices stays with its type.

use super::profile::Profile;
use std::cmp::Reverse;

/// Fewer nodes than this, with a part of another type's devices, have more likely lost the rest.
const SMALLEST_TYPE: usize = 3;

/// The indices of the nodes of each type, the largest type first.
pub fn group(profiles: &[Profile]) -> Vec<Vec<usize>> {
    let shapes = profiles.iter().map(|it| (it.gpus, it.nics, it.nic_class));
    let mut shapes = Vec::from_iter(rs_peermem_host::group(shapes.zip(0..)).into_values());
    shapes.sort_by_key(|nodes: &Vec<usize>| {
        let first = &profiles[nodes[0]];
        Reverse((first.gpus.1, nodes.len(), first.nics.1))
    });

    let mut types: Vec<Vec<usize>> = Vec::new();
    for nodes in shapes {
        let alike: Vec<&Profile> = nodes.iter().map(|index| &profiles[*index]).collect();
        let homes = types
            .iter_mut()
            .filter(|members| are_faulty_ones_of(&alike, &profiles[members[0]], members.len()));
        let gap = |members: &&mut Vec<usize>| {
            let (own, usual) = (alike[0], &profiles[members[0]]);
            (
                own.nics.0 != usual.nics.0,
                own.gpus.1.abs_diff(usual.gpus.1) + own.nics.1.abs_diff(usual.nics.1),
            )
        };
        match homes.min_by_key(gap) {
            Some(members) => members.extend(nodes),
            None => types.push(nodes),
        }
    }
    types.sort_by_key(|nodes| Reverse((profiles[nodes[0]].gpus.1 > 0, nodes.len())));
    types
}

/// Whether nodes with equal numbers of devices belong to the type that has `members` like `usual`.
fn are_faulty_ones_of(nodes: &[&Profile], usual: &Profile, members: usize) -> bool {
    let (count, Profile { gpus, nics, .. }) = (nodes.len(), nodes[0]);
    // The nodes of a type have their devices in the same slots.
    let look_like_losses = nodes.iter().all(|node| node.is_part_of(usual))
        && (count < SMALLEST_TYPE || nodes.iter().any(|node| !node.is_part_of(nodes[0])));
    if gpus.1 == 0 {
        let has_remains = nics.1 > 0 || nodes[0].has_gpu_driver;
        let has_most_nics =
            2 * nics.1 > usual.nics.1 && nodes.iter().all(|node| node.is_part_of(usual));
        return *nics == usual.nics
            || has_most_nics
            || count == 1 && usual.gpus.1 == 0
            || look_like_losses && has_remains;
    }
    if gpus.0 != usual.gpus.0 {
        return false;
    }
    if count == 1 || nics.1 == 0 || look_like_losses {
        return true;
    }
    // Servers of one GPU model come with half or twice as many devices, and a fault takes a few.
    let is_other_size = |own: usize, usual: usize| own.max(usual) >= 2 * own.min(usual);
    let is_a_type = match (
        is_other_size(gpus.1, usual.gpus.1),
        is_other_size(nics.1, usual.nics.1),
    ) {
        (true, true) => true,
        (false, false) => false,
        _ => count >= SMALLEST_TYPE && 4 * count >= members,
    };
    let classes = nodes[0].nic_class.zip(usual.nic_class);
    !is_a_type && nics.0 == usual.nics.0 && classes.is_none_or(|(own, usual)| own == usual)
}
