// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scenarios, in groups. The rig chooses the groups that suit each machine, and reads their
//! names from the source.

/// Makes each of the functions in it a scenario, so that none can be left off a list.
macro_rules! scenarios {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {
        $($(#[$attribute])* fn $name() $body)*

        pub const ALL: &[(&str, fn())] = &[$((stringify!($name), $name)),*];
    };
}

macro_rules! groups {
    ($($(#[$attribute:meta])* $group:ident),*) => {
        const GROUPS: &[&[(&str, fn())]] = &[$($(#[$attribute])* $group::ALL),*];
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
mod freed_memory;
mod frees;
mod iommu;
mod iommu_preload;
mod kubernetes;
mod levels;
mod lifetime;
pub mod limits;
mod loading;
mod lockdep;
mod mapping;
mod modprobe;
mod perftest_modes;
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
mod stress;
mod system;
pub mod tegra;
mod weaknesses;

groups! {
    loading, programs, data, lifetime, pin_kinds, refusals, reports, levels, races, control,
    weaknesses, demo, stress, exports, export_refusals,
    #[cfg(target_arch = "x86_64")] export_faults,
    preload, dma_buf_demo, dma_buf_stress, modprobe, command, direct, system, tegra, bench,
    applications, failed_puts, freed_memory, lockdep, perftest_modes, iommu,
    preload_reports, containers, podman, fleet, slurm, kubernetes, sharing, iommu_preload, mapping,
    frees, limits, real_stress
}

pub fn named(name: &str) -> fn() {
    let mut all = GROUPS.iter().copied().flatten();
    let scenario = all.find(|(other, _)| *other == name);
    scenario.expect("a scenario of that name").1
}
