// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sorts nodes into hardware types. A node that has lost a device stays with its type.

use super::profile::Profile;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The model and the number of the GPUs, and of the NICs.
type Shape = ((Option<u32>, usize), (Option<u32>, usize));

/// The indices of the nodes of each type, the largest type first.
pub fn group(profiles: &[Profile]) -> Vec<Vec<usize>> {
    let mut shapes: BTreeMap<Shape, Vec<usize>> = BTreeMap::new();
    for (index, profile) in profiles.iter().enumerate() {
        shapes
            .entry((profile.gpus, profile.nics))
            .or_default()
            .push(index);
    }
    let mut shapes: Vec<(Shape, Vec<usize>)> = shapes.into_iter().collect();
    shapes.sort_by_key(|((gpus, nics), nodes)| Reverse((gpus.1 > 0, nodes.len(), gpus.1, nics.1)));

    let mut types: Vec<(Shape, Vec<usize>)> = Vec::new();
    for (shape, nodes) in shapes {
        let homes = types
            .iter_mut()
            .filter(|(usual, members)| is_a_variant(shape, nodes.len(), *usual, members.len()));
        // Devices get lost more often than they get added.
        let gap = |((gpus, nics), _): &&mut (Shape, _)| {
            let (own_gpus, own_nics) = shape;
            (
                nics.0 != own_nics.0,
                gpus.1 < own_gpus.1,
                gpus.1.abs_diff(own_gpus.1) + nics.1.abs_diff(own_nics.1),
            )
        };
        match homes.min_by_key(gap) {
            Some((_, members)) => members.extend(nodes),
            None => types.push((shape, nodes)),
        }
    }
    types.into_iter().map(|(_, nodes)| nodes).collect()
}

/// Whether `count` nodes of `shape` are faulty ones of a type that has `members` of shape `usual`.
fn is_a_variant(shape: Shape, count: usize, usual: Shape, members: usize) -> bool {
    let ((gpus, nics), (usual_gpus, usual_nics)) = (shape, usual);
    if gpus.1 == 0 {
        return nics == usual_nics || count == 1 && usual_gpus.1 == 0;
    }
    if gpus.0 != usual_gpus.0 {
        return false;
    }
    if count == 1 || nics.1 == 0 {
        return true;
    }
    // Servers of one GPU model come with half or twice as many devices, and a fault takes a few.
    let is_other_size = |own: usize, usual: usize| own.max(usual) >= 2 * own.min(usual);
    let is_numerous = count >= 3 && 4 * count >= members;
    let is_a_type = match (
        is_other_size(gpus.1, usual_gpus.1),
        is_other_size(nics.1, usual_nics.1),
    ) {
        (true, true) => true,
        (false, false) => false,
        _ => is_numerous,
    };
    !is_a_type && nics.0 == usual_nics.0
}
