// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways to build and boot a host, and the scenarios that suit each.

use crate::doubles::Programs;
use crate::host::{Driver, Host, Spec};
use crate::task::step;
use crate::variant::Variant;
use crate::vm::{Boot, Settings};
use anyhow::Result;

pub struct Machine {
    pub name: &'static str,
    iommu: bool,
    poison: bool,
    /// For `make`.
    arguments: &'static [&'static str],
    /// The groups of scenarios that it runs on a host.
    pub groups: fn(&Spec) -> &'static str,
}

pub const USUAL: Machine = Machine {
    name: "iommu",
    iommu: true,
    poison: false,
    arguments: &[],
    groups: |spec| match (spec.debug, spec.variant, spec.driver) {
        (true, Variant::NoOfed, _) => "exports export_refusals dma_buf_stress",
        (true, _, _) => "stress",
        (_, Variant::Debian, Driver::Open) => {
            "loading programs data lifetime pin_kinds refusals reports control demo last"
        }
        (_, Variant::Debian, Driver::Proprietary) => {
            "loading programs lifetime pin_kinds refusals reports"
        }
        (_, Variant::NoOfed, _) if spec.series == "6.1" => "exports export_refusals export_faults",
        (_, Variant::NoOfed, _) => "exports export_refusals export_faults preload dma_buf_demo",
        _ => "levels",
    },
};

pub const ALL: [Machine; 4] = [
    USUAL,
    Machine {
        name: "poisoned",
        poison: true,
        groups: |spec| match (spec.debug, spec.variant, spec.driver) {
            (false, Variant::Debian, Driver::Open) => "races weaknesses",
            (false, Variant::Driver470, _) => "races",
            _ => "",
        },
        ..USUAL
    },
    Machine {
        name: "no-iommu-own-name",
        iommu: false,
        arguments: &["DROP_IN=no"],
        groups: |spec| match (spec.debug, spec.variant, spec.driver) {
            (false, Variant::Debian, Driver::Open) => "loading data",
            _ => "",
        },
        ..USUAL
    },
    Machine {
        name: "no-iommu-freestanding",
        iommu: false,
        poison: true,
        arguments: &["RUNTIME=freestanding"],
        groups: |spec| match (spec.variant, spec.runtime) {
            (Variant::NoOfed, "kernel-crate") => "exports",
            _ => "",
        },
    },
];

impl Machine {
    /// Returns what `make` printed.
    pub fn build(&self, host: &Host) -> Result<String> {
        let title = format!("Building rs_peermem for {}", host.spec.name());
        step(&title, || host.make(self.arguments))
    }

    pub fn boot(&self, host: &Host, programs: &Programs, scenarios: Vec<String>) -> Result<Boot> {
        let given = |name: &str| self.arguments.iter().find_map(|it| it.strip_prefix(name));
        let settings = Settings {
            iommu: self.iommu,
            poison: self.poison,
            module_name: match (host.spec.backend(), given("DROP_IN=")) {
                ("peer-memory", None) => "nvidia_peermem",
                _ => "rs_peermem",
            },
            runtime: given("RUNTIME=").unwrap_or(host.spec.runtime),
        };
        Boot::prepare(
            &self.name_on(host.spec),
            host,
            programs,
            &settings,
            scenarios,
        )
    }

    pub fn name_on(&self, spec: &Spec) -> String {
        format!("{}/{}", spec.name(), self.name)
    }
}
