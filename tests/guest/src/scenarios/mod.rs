// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scenarios. Each file is a group, and `tests/rig/src/groups.rs` says where it runs.

pub type Scenario = (&'static str, fn());

struct Group {
    module: &'static str,
    scenarios: &'static [Scenario],
}

inventory::collect!(Group);

/// Registers each of the functions in it as a scenario. Call it with parentheses, because rustfmt
/// skips a macro that is called with braces.
macro_rules! scenarios {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {
        $($(#[$attribute])* fn $name() $body)*

        pub const ALL: &[super::Scenario] = &[$((stringify!($name), $name)),*];

        inventory::submit!(super::Group { module: module_path!(), scenarios: ALL });
    };
}

mod applications;
mod bench;
mod command;
mod containers;
mod control;
mod data;
mod demo;
mod direct;
mod dma_buf_demo;
mod dma_buf_stress;
#[cfg(target_arch = "x86_64")]
mod export_faults;
mod export_refusals;
mod exports;
mod failed_puts;
mod fleet;
mod fleet_routes;
mod frees;
mod heap_watcher;
mod iommu;
mod iommu_preload;
mod kubernetes;
mod leaked_tables;
mod levels;
mod lifetime;
pub mod limits;
mod loading;
mod lockdep;
mod mapping;
mod modprobe;
mod page_sizes;
mod perftest_modes;
pub mod pieces;
mod pin_kinds;
mod podman;
mod preload;
mod preload_reports;
mod programs;
mod races;
mod real_stress;
mod refusals;
mod reports;
pub mod sharing;
mod slurm;
mod status;
mod stress;
mod system;
pub mod tegra;
mod weaknesses;
mod wrong_addresses;

/// Prints a line for each group: its name, and then those of its scenarios.
pub fn list() {
    for group in inventory::iter::<Group> {
        let names: Vec<_> = group.scenarios.iter().map(|(name, _)| *name).collect();
        let group = group.module.rsplit(':').next().unwrap();
        println!("{group} {}", names.join(" "));
    }
}

pub fn named(name: &str) -> fn() {
    let mut all = inventory::iter::<Group>().flat_map(|group| group.scenarios);
    let scenario = all.find(|(other, _)| *other == name);
    scenario.expect("a scenario of that name").1
}
