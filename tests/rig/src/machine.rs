// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways to build and boot a host.

use crate::arch::Iommu;
use crate::groups::Part;
use crate::host::Host;
use crate::initramfs::{self, Userland};
use crate::scenarios::Scenario;
use crate::spec::Spec;
use crate::vm::{Boot, Guest, Outcome, Pcie};
use anyhow::{ensure, Context, Result};
use check::command::step;
use std::path::Path;
use xshell::Shell;

// These limits only end a guest that hangs. A slow and busy host stays far below them.
const BOOT_SECONDS: usize = 900;
const SCENARIO_SECONDS: usize = 60;
const APPLICATION_SECONDS: usize = 2 * 3600;
const STRESS_SECONDS: usize = 6 * 3600;
const POISON: &str = "poison slub_debug=FZP,kmalloc-*";
/// A slab cache that others share would make the counts vary with what they hold.
const COUNTS: &str = "counts slab_nomerge";
const SHARED_ROOT: &str = "local,path=/,mount_tag=debian,security_model=none,readonly=on,\
                           multidevs=remap";

#[derive(Clone, Copy, PartialEq)]
pub struct Machine {
    pub name: &'static str,
    iommu: Iommu,
    pcie: Pcie,
    /// What watches the guest, unless its kernel has checkers of its own.
    checks: &'static str,
    userland: Userland,
    /// For `make`.
    arguments: &'static [&'static str],
}

pub const USUAL: Machine = Machine {
    name: "iommu",
    iommu: Iommu::Translating,
    pcie: Pcie::RootBus,
    checks: "none",
    userland: Userland::Minimal,
    arguments: &[],
};

/// For the real driver, which from Linux 6.12 leaves a translating IOMMU to the module.
pub const ROOT_PORTS: Machine = Machine {
    name: "root-ports",
    pcie: Pcie::RootPorts,
    ..USUAL
};

pub const SWITCH: Machine = Machine {
    name: "switch",
    pcie: Pcie::Switch,
    ..USUAL
};

pub const PASSTHROUGH: Machine = Machine {
    name: "passthrough",
    iommu: Iommu::Passthrough,
    ..USUAL
};

/// For programs that need more than the initramfs has.
pub const APPLICATIONS: Machine = Machine {
    name: "applications",
    userland: Userland::Debian,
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
    ..USUAL
};

pub const POISONED: Machine = Machine {
    name: "poisoned",
    checks: POISON,
    ..USUAL
};

pub const POISONED_PASSTHROUGH: Machine = Machine {
    name: "poisoned-passthrough",
    checks: POISON,
    ..PASSTHROUGH
};

pub const OWN_NAME: Machine = Machine {
    name: "no-iommu-own-name",
    iommu: Iommu::Off,
    arguments: &["DROP_IN=no"],
    ..USUAL
};

pub const FREESTANDING: Machine = Machine {
    name: "no-iommu-freestanding",
    iommu: Iommu::Off,
    checks: POISON,
    arguments: &["RUNTIME=freestanding"],
    ..USUAL
};

impl Machine {
    /// Such a host, with the module that this machine boots.
    pub fn build(&self, spec: &Spec) -> Result<Host> {
        Host::built(spec, self.arguments)
    }

    pub fn guest(&self, host: &Host, scenarios: Vec<String>) -> Result<Guest> {
        let counts = self.checks == COUNTS;
        let (each, memory) = match (host.spec.debug || counts, self.userland) {
            (true, _) => (STRESS_SECONDS, "4G"),
            (false, Userland::Debian) => (APPLICATION_SECONDS, "6G"),
            (false, Userland::Minimal) => (SCENARIO_SECONDS, "1G"),
        };
        let mut qemu_arguments = Vec::new();
        if self.userland == Userland::Debian {
            qemu_arguments.extend(["-virtfs", SHARED_ROOT]);
        }
        Ok(Guest {
            name: self.name_on(&host.spec),
            arch: host.spec.arch(),
            kernel: host.kernel.image()?,
            arguments: self.kernel_arguments(host),
            counts_instructions: counts,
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
        parts: &[Part],
        archive: &Path,
        finish: impl FnOnce(&Shell) -> Result<()>,
    ) -> Result<()> {
        initramfs::build(host, self.userland, parts, archive, finish)
    }

    /// Boots with the module that is in the host's checkout, and waits. If a scenario damages the
    /// kernel on purpose, the ones after it get another boot.
    pub fn outcomes(&self, host: &Host, scenarios: &[Scenario]) -> Result<Vec<Outcome>> {
        let needs = scenarios.iter().flat_map(|scenario| scenario.group.needs);
        let parts: Vec<Part> = needs.copied().collect();
        let mut outcomes = Vec::new();
        while outcomes.len() < scenarios.len() {
            let rest = &scenarios[outcomes.len()..];
            let names: Vec<String> = rest.iter().map(|it| it.name.clone()).collect();
            let list = names.join("\n");
            let mut guest = self.guest(host, names)?;
            if !outcomes.is_empty() {
                guest.name += &format!("-after-{}", outcomes.len());
            }
            let title = format!("Booting Linux {} as {}", host.kernel.release, guest.name);
            let boot = Boot::prepare(guest, |archive| {
                self.initramfs(host, &parts, archive, |sh| {
                    Ok(sh.write_file("scenarios", list)?)
                })
            })?;
            outcomes.extend(step(&title, || Ok(boot.run()))?);
        }
        Ok(outcomes)
    }

    /// The same, where every scenario must pass. Returns what they printed.
    pub fn run(&self, host: &Host, scenarios: &[Scenario]) -> Result<String> {
        ensure!(!scenarios.is_empty(), "there is no scenario to run");
        let outcomes = self.outcomes(host, scenarios)?.into_iter();
        outcomes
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
