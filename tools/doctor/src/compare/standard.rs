// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the nodes of a type should be like, if no baseline says so.

use super::fact::{DeviceFact, DeviceName, Fact, Value};
use super::profile::{Layout, Profile, Role, Standard};
use itertools::Itertools;
use rs_peermem_host::group;
use std::collections::HashMap;

/// Where one value is sounder than another, the soundest that any node has. Elsewhere the
/// commonest.
pub fn of(members: &[&Profile]) -> Standard {
    let (layout, complete) = fullest_layout(members);
    let mut models = Ballot::default();
    let all = members.iter().flat_map(|profile| profile.facts(&layout));
    models.add(all.filter(|(fact, _)| matches!(fact, Fact::Device(_, DeviceFact::Model))));
    let models = models.winners(&Roles::new());

    let (mut ballot, mut roles) = (Ballot::default(), Roles::new());
    for profile in members {
        for (name, role) in profile.roles(&layout) {
            let known = roles.entry(name.clone()).or_insert(role);
            *known = role.max(*known);
        }
        let facts = profile.facts(&layout);
        let is_odd =
            |(fact, value): &&(Fact, Value)| models.get(fact).is_some_and(|usual| usual != value);
        // One newer and faster card does not make all the others slow.
        let odd_devices: Vec<_> = facts
            .iter()
            .filter(is_odd)
            .filter_map(|(fact, _)| fact.device().cloned())
            .collect();
        let counts = |fact: &Fact| fact.device().is_none_or(|name| !odd_devices.contains(name));
        ballot.add(facts.into_iter().filter(|(fact, _)| counts(fact)));
    }
    let mut values = ballot.winners(&roles);
    let facts = complete
        .map_or(Vec::new(), |profile| profile.facts(&layout))
        .into_iter();
    values.extend(facts.filter(|(fact, _)| matches!(fact, Fact::Gpus | Fact::Nics)));
    Standard { layout, values }
}

/// The commonest of those with the most GPUs and the most NICs for them, and a node that has it. A
/// further NIC belongs to it if more than a few nodes have one.
fn fullest_layout<'a>(members: &[&'a Profile]) -> (Layout, Option<&'a Profile>) {
    let layouts = group(members.iter().map(|profile| (profile.layout(), *profile)));
    let sizes = layouts
        .iter()
        .map(|(layout, nodes)| (layout.len(), nodes.len()));
    let sizes = sizes.into_grouping_map().sum();
    let fullest = layouts.into_iter().max_by_key(|(layout, nodes)| {
        let (size, first) = (layout.len(), nodes[0]);
        let usual_size = is_widespread(sizes[&size], members.len()).then_some(size);
        (first.gpus.1, first.own_cards, usual_size, nodes.len(), size)
    });
    fullest.map_or((Layout::new(), None), |(layout, nodes)| {
        (layout, Some(nodes[0]))
    })
}

fn is_widespread(nodes: usize, of: usize) -> bool {
    nodes > 1 && 4 * nodes >= of
}

/// Whether a single node with a sounder value shows the others to be faulty. It does not if it has
/// a cable in a spare port, say.
fn one_sound_node_decides(fact: &Fact, roles: &Roles) -> bool {
    let role = fact.device().and_then(|name| roles.get(name)).copied();
    match fact {
        Fact::Device(_, DeviceFact::PortState(_) | DeviceFact::PortMtu(_)) => {
            role == Some(Role::Needed)
        }
        Fact::Device(
            _,
            DeviceFact::PortRate(_) | DeviceFact::PcieSpeed | DeviceFact::PcieWidth,
        ) => role > Some(Role::Other),
        _ => true,
    }
}

/// The highest that each device has on any node.
type Roles = HashMap<DeviceName, Role>;

/// How many nodes have each value of each fact.
#[derive(Default)]
struct Ballot(HashMap<Fact, HashMap<Value, usize>>);

impl Ballot {
    fn add(&mut self, facts: impl Iterator<Item = (Fact, Value)>) {
        for (fact, value) in facts {
            *self.0.entry(fact).or_default().entry(value).or_default() += 1;
        }
    }

    fn winners(self, roles: &Roles) -> HashMap<Fact, Value> {
        let winner = |(fact, votes): (Fact, HashMap<Value, usize>)| {
            let (voters, one_decides) =
                (votes.values().sum(), one_sound_node_decides(&fact, roles));
            let rank = |(value, count): &(Value, usize)| {
                let is_loaded = !fact.is_needed_module() || *value != Value::NotLoaded;
                let decides = one_decides || is_widespread(*count, voters);
                let soundness = value.soundness().filter(|_| decides);
                (is_loaded, soundness, *count, value.version(), value.clone())
            };
            let (value, _) = votes.into_iter().max_by_key(rank)?;
            Some((fact, value))
        };
        self.0.into_iter().filter_map(winner).collect()
    }
}
