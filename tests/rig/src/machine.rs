// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways to build and boot a host, and the scenarios that suit each.

use crate::arch::Iommu;
use crate::host::{Driver, Host, Spec};
use crate::initramfs::{self, Userland};
use crate::task::step;
use crate::variant::Variant;
use crate::vm::{Boot, Guest, Pcie};
use crate::{names, real_driver};
use anyhow::{ensure, Context, Result};
use std::path::Path;
use xshell::Shell;

const BOOT_SECONDS: usize = 120;
const SCENARIO_SECONDS: usize = 20;
/// The longest of these compiles the module three times.
const APPLICATION_SECONDS: usize = 1800;
const STRESS_SECONDS: usize = 7200;
const POISON: &str = "poison slub_debug=FZP,kmalloc-*";
/// A slab cache that others share would make the counts vary with what they hold.
const COUNTS: &str = "counts slab_nomerge";
const SHARED_ROOT: &str = "local,path=/,mount_tag=debian,security_model=none,readonly=on,\
                           multidevs=remap";

pub struct Machine {
    pub name: &'static str,
    iommu: Iommu,
    pcie: Pcie,
    /// What watches the guest, unless its kernel has checkers of its own.
    checks: &'static str,
    userland: Userland,
    /// For `make`.
    arguments: &'static [&'static str],
    /// The groups of scenarios that it runs on a host.
    groups: fn(&Spec) -> &'static str,
}

pub const USUAL: Machine = Machine {
    name: "iommu",
    iommu: Iommu::Translating,
    pcie: Pcie::RootBus,
    checks: "none",
    userland: Userland::Minimal,
    arguments: &[],
    groups: |spec| match (spec.debug, spec.variant, spec.driver) {
        (true, _, _) if spec.real_driver => "real_stress",
        _ if spec.real_driver => "",
        (true, Variant::NoOfed, _) => "dma_buf_stress",
        (true, _, _) if !spec.has_kasan() => "lockdep",
        (true, _, _) => "stress",
        (_, Variant::Debian, Driver::Open) if spec.series == "6.12" => {
            "loading programs data lifetime pin_kinds refusals reports control modprobe command \
             fleet failed_puts mapping limits"
        }
        (_, Variant::Debian, Driver::Open) => {
            "loading programs data lifetime pin_kinds refusals reports control failed_puts sharing \
             mapping limits"
        }
        (_, Variant::Debian, Driver::Proprietary) => {
            "loading programs lifetime pin_kinds refusals reports mapping frees"
        }
        (_, Variant::NoOfed, _) if spec.series == "6.1" => "exports export_refusals export_faults",
        (_, Variant::NoOfed, _) if spec.series == "6.12" => {
            "exports export_refusals export_faults preload preload_reports containers modprobe \
             command fleet failed_puts mapping limits"
        }
        (_, Variant::NoOfed, _) => "exports export_refusals export_faults preload mapping",
        (_, Variant::Tegra, _) => "tegra",
        (_, Variant::Driver580, _) => "levels frees",
        _ => "levels",
    },
};

/// For the real driver, which from Linux 6.12 leaves a translating IOMMU to the module.
pub const ROOT_PORTS: Machine = Machine {
    name: "root-ports",
    pcie: Pcie::RootPorts,
    groups: |spec| match (spec.real_driver && !spec.debug, spec.variant) {
        (false, _) => "",
        (true, Variant::NoOfed) => "iommu iommu_preload dma_buf_demo",
        (true, _) => "iommu frees demo",
    },
    ..USUAL
};

const SWITCH: Machine = Machine {
    name: "switch",
    pcie: Pcie::Switch,
    groups: |spec| match (spec.real_driver && !spec.debug, spec.variant) {
        (false, _) => "",
        (true, Variant::NoOfed) => "iommu iommu_preload",
        (true, _) => "iommu",
    },
    ..USUAL
};

const PASSTHROUGH: Machine = Machine {
    name: "passthrough",
    iommu: Iommu::Passthrough,
    groups: |spec| match (spec.real_driver && !spec.debug, spec.variant) {
        (false, _) => "",
        (true, Variant::NoOfed) => {
            "exports export_refusals preload perftest_modes failed_puts sharing"
        }
        (true, _) => {
            "programs perftest_modes data lifetime pin_kinds refusals control failed_puts \
             freed_memory sharing"
        }
    },
    ..USUAL
};

/// For programs that need more than the initramfs has.
pub const APPLICATIONS: Machine = Machine {
    name: "applications",
    userland: Userland::Debian,
    groups: |_| "",
    ..PASSTHROUGH
};

pub const TRANSLATED_APPLICATIONS: Machine = Machine {
    iommu: Iommu::Translating,
    pcie: Pcie::RootPorts,
    ..APPLICATIONS
};

/// Its clock goes by instructions, and it has one CPU.
pub const COUNTING: Machine = Machine {
    name: "counting",
    iommu: Iommu::Off,
    checks: COUNTS,
    groups: |_| "bench",
    ..USUAL
};

pub const ALL: [Machine; 8] = [
    USUAL,
    ROOT_PORTS,
    SWITCH,
    PASSTHROUGH,
    Machine {
        name: "poisoned",
        checks: POISON,
        groups: |spec| match (spec.debug || spec.real_driver, spec.variant, spec.driver) {
            (false, Variant::Debian, Driver::Open) => "races weaknesses",
            (false, Variant::Driver470, _) => "races",
            _ => "",
        },
        ..USUAL
    },
    Machine {
        name: "poisoned-passthrough",
        checks: POISON,
        groups: |spec| match (spec.real_driver && !spec.debug, spec.variant) {
            (true, Variant::Debian) => "races weaknesses",
            _ => "",
        },
        ..PASSTHROUGH
    },
    Machine {
        name: "no-iommu-own-name",
        iommu: Iommu::Off,
        arguments: &["DROP_IN=no"],
        groups: |spec| match (spec.debug || spec.real_driver, spec.variant, spec.driver) {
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
        iommu: Iommu::Off,
        checks: POISON,
        arguments: &["RUNTIME=freestanding"],
        groups: |spec| match (spec.real_driver, spec.variant, spec.runtime) {
            (false, Variant::NoOfed, "kernel-crate") => "exports",
            _ => "",
        },
        ..USUAL
    },
];

impl Machine {
    /// Those that it runs on such a host.
    pub fn scenarios(&self, spec: &Spec) -> Result<Vec<String>> {
        let mut names = names::scenarios((self.groups)(spec))?;
        names.retain(|name| !spec.real_driver || !real_driver::NEED_THE_DOUBLE.contains(&&**name));
        Ok(names)
    }

    /// Returns what `make` printed.
    pub fn build(&self, host: &Host) -> Result<String> {
        let title = format!("Building rs_peermem for {}", host.spec.name());
        step(&title, || host.make(self.arguments))
    }

    pub fn guest(&self, host: &Host, scenarios: Vec<String>) -> Result<Guest> {
        let counts = self.checks == COUNTS;
        let (each, memory) = match (host.spec.debug || counts, self.userland) {
            (true, _) => (STRESS_SECONDS, "4G"),
            (false, Userland::Debian) => (APPLICATION_SECONDS, "3G"),
            (false, Userland::Minimal) => (SCENARIO_SECONDS, "1G"),
        };
        let mut qemu_arguments = Vec::new();
        if counts {
            qemu_arguments.extend(["-smp", "1", "-icount", "shift=0,sleep=off"]);
        }
        if self.userland == Userland::Debian {
            qemu_arguments.extend(["-virtfs", SHARED_ROOT]);
        }
        Ok(Guest {
            name: self.name_on(&host.spec),
            arch: host.spec.arch(),
            kernel: host.kernel.image()?,
            arguments: self.kernel_arguments(host),
            qemu_arguments: qemu_arguments.into_iter().map(Into::into).collect(),
            iommu: self.iommu,
            pcie: self.pcie,
            memory,
            seconds: BOOT_SECONDS + each * scenarios.len(),
            scenarios,
        })
    }

    /// `finish` is as for [`initramfs::build`].
    pub fn initramfs(
        &self,
        host: &Host,
        archive: &Path,
        finish: impl FnOnce(&Shell) -> Result<()>,
    ) -> Result<()> {
        initramfs::build(host, self.userland, archive, finish)
    }

    pub fn boot(&self, host: &Host, scenarios: Vec<String>) -> Result<Boot> {
        let list = scenarios.join("\n");
        Boot::prepare(self.guest(host, scenarios)?, |archive| {
            self.initramfs(host, archive, |sh| Ok(sh.write_file("scenarios", list)?))
        })
    }

    /// Boots with the module that is in the host's checkout, and waits. Every scenario must pass.
    /// Returns what they printed.
    pub fn run(&self, host: &Host, scenarios: Vec<String>) -> Result<String> {
        ensure!(!scenarios.is_empty(), "there is no scenario to run");
        let title = format!("Booting Linux {} in QEMU", host.kernel.release);
        let boot = self.boot(host, scenarios)?;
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
        let checks = if spec.debug { "debug" } else { self.checks };
        let module_name = match (spec.backend(), given("DROP_IN=")) {
            ("peer-memory", None) => "nvidia_peermem",
            _ => "rs_peermem",
        };
        let userland = match self.userland {
            Userland::Minimal => "minimal",
            Userland::Debian => "debian",
        };
        let settings = [
            ("BACKEND", spec.backend()),
            ("CHECKS", checks),
            ("DRIVER", spec.driver.name()),
            ("GPU_MODULE", spec.gpu_module()),
            ("IOMMU", self.iommu.name()),
            ("MODULE_NAME", module_name),
            ("NIC", host.kernel.rxe.as_ref().map_or("no", |_| "yes")),
            ("NV_P2P", if spec.real_driver { "real" } else { "double" }),
            ("PCIE", self.pcie.name()),
            ("RUNTIME", given("RUNTIME=").unwrap_or(spec.runtime)),
            ("USERLAND", userland),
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
