// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways to build and boot a host, and the scenarios that suit each.

use crate::doubles::Programs;
use crate::host::{Driver, Host, Spec};
use crate::initramfs;
use crate::task::step;
use crate::variant::Variant;
use crate::vm::{Boot, Guest};
use anyhow::{ensure, Context, Result};

const BOOT_SECONDS: usize = 120;
const SCENARIO_SECONDS: usize = 20;
const STRESS_SECONDS: usize = 3600;
const POISON: &str = "poison slub_debug=FZP,kmalloc-*";
/// A slab cache that others share would make the counts vary with what they hold.
const COUNTS: &str = "counts slab_nomerge";

pub struct Machine {
    pub name: &'static str,
    iommu: bool,
    /// What watches the guest, unless the kernel has KASAN.
    checks: &'static str,
    /// For `make`.
    arguments: &'static [&'static str],
    /// The groups of scenarios that it runs on a host.
    pub groups: fn(&Spec) -> &'static str,
}

pub const USUAL: Machine = Machine {
    name: "iommu",
    iommu: true,
    checks: "none",
    arguments: &[],
    groups: |spec| match (spec.debug, spec.variant, spec.driver) {
        (true, Variant::NoOfed, _) => "dma_buf_stress",
        (true, _, _) => "stress",
        (_, Variant::Debian, Driver::Open) if spec.series == "6.12" => {
            "loading programs data lifetime pin_kinds refusals reports control demo modprobe \
             command last"
        }
        (_, Variant::Debian, Driver::Open) => {
            "loading programs data lifetime pin_kinds refusals reports control last"
        }
        (_, Variant::Debian, Driver::Proprietary) => {
            "loading programs lifetime pin_kinds refusals reports"
        }
        (_, Variant::NoOfed, _) if spec.series == "6.1" => "exports export_refusals export_faults",
        (_, Variant::NoOfed, _) if spec.series == "6.12" => {
            "exports export_refusals export_faults preload dma_buf_demo modprobe command"
        }
        (_, Variant::NoOfed, _) => "exports export_refusals export_faults preload",
        (_, Variant::Tegra, _) => "tegra",
        _ => "levels",
    },
};

/// Its clock goes by instructions, and it has one CPU.
pub const COUNTING: Machine = Machine {
    name: "counting",
    iommu: false,
    checks: COUNTS,
    groups: |_| "bench",
    ..USUAL
};

pub const ALL: [Machine; 4] = [
    USUAL,
    Machine {
        name: "poisoned",
        checks: POISON,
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
            (false, Variant::Debian, Driver::Open) if spec.series == "6.12" => {
                "loading data modprobe"
            }
            (false, Variant::Debian, Driver::Open) => "loading data",
            _ => "",
        },
        ..USUAL
    },
    Machine {
        name: "no-iommu-freestanding",
        iommu: false,
        checks: POISON,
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
        let counts = self.checks == COUNTS;
        let (each, memory) = match host.spec.debug || counts {
            true => (STRESS_SECONDS, "4G"),
            false => (SCENARIO_SECONDS, "1G"),
        };
        let counting = ["-smp", "1", "-icount", "shift=0,sleep=off"]
            .into_iter()
            .filter(|_| counts);
        let guest = Guest {
            name: &self.name_on(&host.spec),
            arch: host.spec.arch(),
            kernel: &host.kernel.image()?,
            arguments: self.kernel_arguments(host),
            qemu_arguments: counting.map(Into::into).collect(),
            iommu: self.iommu,
            memory,
            seconds: BOOT_SECONDS + each * scenarios.len(),
            scenarios: scenarios.clone(),
        };
        Boot::prepare(guest, |archive| {
            initramfs::build(host, programs, &scenarios, archive)
        })
    }

    /// Boots with the module that is in the host's checkout, and waits. Every scenario must pass.
    /// Returns what they printed.
    pub fn run(&self, host: &Host, programs: &Programs, scenarios: Vec<String>) -> Result<String> {
        ensure!(!scenarios.is_empty(), "there is no scenario to run");
        let title = format!("Booting Linux {} in QEMU", host.kernel.release);
        let boot = self.boot(host, programs, scenarios)?;
        let outcomes = step(&title, || Ok(boot.run()))?;
        outcomes
            .into_iter()
            .map(|(name, outcome)| outcome.context(name))
            .collect()
    }

    /// What the guest should find.
    fn kernel_arguments(&self, host: &Host) -> String {
        let spec = &host.spec;
        let given = |name: &str| self.arguments.iter().find_map(|it| it.strip_prefix(name));
        let checks = if spec.debug { "kasan" } else { self.checks };
        let module_name = match (spec.backend(), given("DROP_IN=")) {
            ("peer-memory", None) => "nvidia_peermem",
            _ => "rs_peermem",
        };
        let settings = [
            ("BACKEND", spec.backend()),
            ("CHECKS", checks),
            ("DRIVER", spec.driver.name()),
            ("GPU_MODULE", spec.gpu_module()),
            ("IOMMU", if self.iommu { "on" } else { "off" }),
            ("MODULE_NAME", module_name),
            ("NIC", host.kernel.rxe.as_ref().map_or("no", |_| "yes")),
            ("RUNTIME", given("RUNTIME=").unwrap_or(spec.runtime)),
            ("VARIANT", spec.variant.name()),
        ];
        settings
            .map(|(key, value)| format!("RIG_{key}={value}"))
            .join(" ")
    }

    pub fn name_on(&self, spec: &Spec) -> String {
        format!("{}/{}", spec.name(), self.name)
    }
}
