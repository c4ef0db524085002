// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is on the disk. This opens no module.

use super::{running::Running, system::System};
use crate::driver_packages::DriverPackages;
use crate::modprobe::{configuration, is_masked, Rules};
use crate::modules::{is_gpu_driver, is_peer_client, Modules};
use crate::next_build::{self, DriverKind, Lack, NO_AUTOINSTALL};
use crate::operators::Operator;
use crate::peer_core::{installed_ofed_release, is_ofed_installed, ofed_builds, OfedBuild};
use crate::settings::Client;
use crate::sysfs::exists;
use crate::{file_name, version_numbers, Host};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::path::Path;

const OFED_PROGRAMS: [&str; 3] = [
    "/usr/bin/ofed_info",
    "/etc/init.d/openibd",
    "/etc/rc.d/init.d/openibd",
];
const SETUP_PROGRAMS: [&str; 2] = [
    "/usr/libexec/rs-peermem/setup",
    "/usr/local/libexec/rs-peermem/setup",
];
const UNIT_DIRS: [&str; 4] = [
    "/etc/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Kernel {
    pub release: String,
    pub has_headers: bool,
    pub has_gpu_driver: bool,
    pub has_ofed: bool,
    pub has_rs_peermem: bool,
    /// The GPU driver's file is on the disk, and not only in depmod's index.
    pub has_gpu_driver_file: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Installed {
    /// Oldest first.
    pub kernels: Vec<Kernel>,
    pub has_ofed_programs: bool,
    /// `Some(false)` for a driver that came prebuilt.
    pub dkms_has_gpu_driver: Option<bool>,
    /// The kernels for which OFED has left a `Module.symvers` with a core.
    pub ofed_built_for: Vec<String>,
    pub ofed_default_dangles: bool,
    /// Whether anything loads a peer-memory client, or rs_peermem, at boot.
    pub loads_at_boot: Option<bool>,
    /// What the next DKMS build of rs_peermem would lack. `None` if DKMS does not have that.
    pub missing_tools: Option<Vec<Lack>>,
    /// Some file that the kernels, OFED's builds or those tools depend on could not be read. What
    /// rests on that file is left out.
    pub is_incomplete: bool,
    /// The Debian packages that select the GPU driver's flavour.
    pub driver_packages: Vec<String>,
    /// It is MLNX_OFED, and not its successor DOCA.
    pub is_mlnx_ofed: bool,
    pub has_gpu_operator: bool,
    pub has_network_operator: bool,
    /// Such as `25.10`, of the OFED whose programs or source are installed.
    pub ofed_release: Option<String>,
    /// `dkms autoinstall` does nothing here.
    pub has_no_autoinstall: bool,
    /// rs_peermem is installed under `/usr/local`.
    pub is_local: bool,
    /// The settings select NVIDIA's client.
    pub selects_nvidias: bool,
}

impl Installed {
    /// Also returns the running kernel's modules.
    pub fn of(host: &Host, system: &System, running: &Running) -> (Self, Option<Modules>) {
        let (mut kernels, mut current, mut is_incomplete) = (Vec::new(), None, false);
        for dir in host.entries(Modules::parent(host)) {
            let release = file_name(&dir);
            let is_running = system.kernel.as_ref() == Some(&release);
            let read = || {
                let modules = Modules::indexed(host, &release);
                (Kernel::of(host, release, &modules), modules)
            };
            let Some((kernel, modules)) = host.checked(read) else {
                is_incomplete = true;
                continue;
            };
            // Headers alone, or what a removal has left, make no kernel.
            let is_a_kernel = host.is_dir(modules.dir.join("kernel"))
                || host.is_file(modules.dir.join("modules.dep"));
            kernels.extend((is_running || is_a_kernel).then_some(kernel));
            current = current.or(is_running.then_some(modules));
        }
        kernels.sort_by_key(|kernel| version_numbers(&kernel.release));

        let builds = host.checked(|| ofed_kernels(host));
        let driver = match running.driver_is_tegra() {
            true => Some(DriverKind::Tegra),
            false => running
                .driver_version
                .is_some()
                .then_some(DriverKind::Discrete),
        };
        let next_build = host.checked(|| next_build::check(host, &kernels.last()?.release, driver));
        is_incomplete |= builds.is_none() || next_build.is_none();
        let next_build = next_build.flatten();
        is_incomplete |= next_build.as_ref().is_some_and(|it| it.is_incomplete);
        let (ofed_built_for, ofed_default_dangles) = builds.unwrap_or_default();
        let packages = DriverPackages::of(host);
        let has_module = running.rs_peermem_backend.is_some()
            || next_build.is_some()
            || kernels.iter().any(|kernel| kernel.has_rs_peermem);
        let installed = Self {
            has_ofed_programs: OFED_PROGRAMS.iter().any(|path| host.is_file(path)),
            is_mlnx_ofed: host
                .text(OFED_PROGRAMS[0])
                .is_ok_and(|it| it.contains("MLNX_OFED_LINUX")),
            dkms_has_gpu_driver: packages.is_from_dkms,
            driver_packages: packages.names,
            ofed_built_for,
            ofed_default_dangles,
            loads_at_boot: loads_at_boot(host, has_module),
            selects_nvidias: Client::of(host).is_ok_and(|client| client == Client::Nvidias),
            missing_tools: next_build.map(|it| it.lacks),
            is_incomplete,
            ofed_release: installed_ofed_release(host),
            has_no_autoinstall: host.is_file(NO_AUTOINSTALL),
            is_local: host.is_file(SETUP_PROGRAMS[1]) && !host.is_file(SETUP_PROGRAMS[0]),
            has_gpu_operator: Operator::Gpu.is_present(host),
            has_network_operator: Operator::Network.is_present(host),
            kernels,
        };
        (installed, current)
    }

    /// Whether a Kubernetes Operator runs one of the drivers.
    pub fn has_operator(&self) -> bool {
        self.has_gpu_operator || self.has_network_operator
    }

    pub fn setup_program(&self) -> &'static str {
        SETUP_PROGRAMS[usize::from(self.is_local)]
    }
}

impl Kernel {
    fn of(host: &Host, release: String, modules: &Modules) -> Self {
        Self {
            has_headers: host.is_dir(modules.dir.join("build")),
            has_gpu_driver: modules.lists(is_gpu_driver),
            has_gpu_driver_file: !modules.matching(is_gpu_driver).is_empty(),
            has_ofed: is_ofed_installed(modules),
            has_rs_peermem: modules.lists(|name| name == "rs_peermem"),
            release,
        }
    }
}

/// The kernels that OFED has a build for, and whether the link `default` leads nowhere.
fn ofed_kernels(host: &Host) -> (Vec<String>, bool) {
    let builds = ofed_builds(host);
    let with_a_core = builds.iter().filter(|build| build.exports(host).is_some());
    let releases = with_a_core.filter_map(|build| build.kernel.clone());
    let dangles = |build: &OfedBuild| build.dir.ends_with("default") && !host.is_dir(&build.dir);
    (
        releases.sorted().dedup().collect(),
        builds.iter().any(dangles),
    )
}

fn loads_at_boot(host: &Host, has_module: bool) -> Option<bool> {
    let mut is_loaded = false;
    let all_read = host.checked(|| is_loaded = is_listed(host) || has_a_unit(host, has_module));
    let has_operator = Operator::Gpu.is_present(host) || Operator::Network.is_present(host);
    if is_loaded || has_operator || host.is_file("/etc/init.d/nv_peer_mem") {
        return Some(true);
    }
    all_read
        .and(exists(host, "/etc/modules-load.d"))
        .and(Some(false))
}

/// systemd takes a whole line for a module's name, even a comment at its end. It obeys a blacklist.
fn is_listed(host: &Host) -> bool {
    let rules = Rules::of(host);
    let loads = |name: &str| is_peer_client(name) && rules.all("blacklist", name).next().is_none();
    let list = configuration(host, "modules-load.d", Some("/etc/modules"));
    list.lines()
        .any(|line| loads(&line.trim().replace('-', "_")))
}

fn has_a_unit(host: &Host, has_module: bool) -> bool {
    let names_a_client =
        |unit: &str| unit.replace(['-', '_'], "").contains("peermem") && !unit.starts_with("efa");
    let dirs = UNIT_DIRS.iter().flat_map(|dir| host.entries(dir));
    let wanted = dirs
        .filter(|dir| file_name(dir).ends_with(".wants"))
        .flat_map(|dir| host.entries(dir));
    let is_masked = |unit: &str| is_masked(host, &Path::new(UNIT_DIRS[0]).join(unit));
    // Up to 0.2.0, the tools came with a unit that had nothing to load.
    let is_idle = |unit: &str| unit.starts_with("rs-") && !has_module;
    let mut units = wanted.map(|unit| file_name(&unit));
    units.any(|unit| names_a_client(&unit) && !is_masked(&unit) && !is_idle(&unit))
}
