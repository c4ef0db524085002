// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scenarios, in groups. The rig chooses the groups that suit each machine.

pub struct Scenario {
    pub group: &'static str,
    pub name: &'static str,
    pub run: fn(),
}

/// Makes each of the functions in it a scenario, so that none can be left off a list.
macro_rules! scenarios {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {
        $($(#[$attribute])* fn $name() $body)*

        pub const ALL: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

macro_rules! groups {
    ($($group:ident),*) => {
        pub fn all() -> impl Iterator<Item = Scenario> {
            [$((stringify!($group), $group::ALL)),*].into_iter().flat_map(|(group, members)| {
                members.iter().map(move |&(name, run)| Scenario { group, name, run })
            })
        }
    };
}

mod control;
mod data;
mod demo;
mod lifetime;
mod loading;
mod programs;
mod refusals;
mod reports;

groups!(loading, programs, data, lifetime, refusals, reports, control, demo);
