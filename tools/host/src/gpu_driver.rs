// SPDX-License-Identifier: GPL-2.0 OR MIT

//! NVIDIA's driver, as installed for one kernel.

use crate::modprobe::Rules;
use crate::module_file::ModuleFile;
use crate::modules::{is_gpu_driver, module_name, Modules};
use crate::operators::Operator;
use crate::symvers::{self, Export};
use crate::sysfs::field;
use crate::{Diagnostic, Host};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const LOADED: &str = "/sys/module/nvidia";
/// Where `setup` records the exports of the GPU Operator's drivers.
const RECORDS: &str = "/var/cache/rs-peermem-builds/drivers";
const TEGRA: &str = "nvidia_p2p";
pub(crate) const GET_PAGES: &str = "nvidia_p2p_get_pages";

#[derive(Debug)]
pub struct GpuDriver {
    pub version: String,
    /// A module that imports from such a driver may import no GPL-only symbol.
    pub proprietary: bool,
    /// It is Jetson's `nvidia-p2p.ko`.
    pub is_tegra: bool,
    pub module: PathBuf,
    /// The nv-p2p functions.
    pub exports: Vec<Export>,
}

/// Why there is no driver to build against.
#[derive(Debug)]
pub enum NoDriver {
    /// One is installed, and has no nv-p2p. That is no fault of the host's.
    LacksNvP2p(Diagnostic),
    NotFound(Diagnostic),
}

impl From<NoDriver> for Diagnostic {
    fn from(reason: NoDriver) -> Self {
        let (NoDriver::LacksNvP2p(refusal) | NoDriver::NotFound(refusal)) = reason;
        refusal
    }
}

impl GpuDriver {
    /// `given` is the user's choice of module.
    pub fn find(host: &Host, modules: &Modules, given: Option<&Path>) -> Result<Self, NoDriver> {
        let release = crate::file_name(&modules.dir);
        let (candidates, mut evidence) = match given {
            Some(path) => (vec![path.to_owned()], Vec::new()),
            None => (
                Self::candidates(host, modules),
                vec![format!("looked in {}", modules.dir.display())],
            ),
        };
        let mut found = Vec::new();
        if candidates.is_empty() {
            found.extend(Self::loaded_by_operator(host, &release));
        }
        for path in candidates {
            match Self::read(host, &path, &release) {
                Ok(driver) => found.push(driver),
                Err(reason) => evidence.push(format!("{}: {reason}", path.display())),
            }
        }
        let (mut usable, others): (Vec<_>, Vec<_>) = found.into_iter().partition(Self::has_nv_p2p);
        if usable.len() > 1 {
            return Err(NoDriver::NotFound(Diagnostic::new(
                format!("kernel {release} has more than one NVIDIA driver"),
                usable.iter().map(|it| it.module.display().to_string()),
                "set NVIDIA_KO to the one that will be loaded",
            )));
        }
        if let Some(driver) = usable.pop() {
            return Ok(driver);
        }

        let lacks = |it: &Self| format!("{} does not export {GET_PAGES}", it.module.display());
        evidence.extend(others.iter().map(lacks));
        // NVIDIA_KO may name any module at all.
        let is_nvidias = |it: &&Self| module_name(&it.module).is_some_and(|it| is_gpu_driver(&it));
        Err(match others.iter().find(is_nvidias) {
            Some(driver) => NoDriver::LacksNvP2p(Diagnostic::new(
                format!(
                    "NVIDIA driver {} has no nv-p2p interface, which the module needs",
                    driver.version
                ),
                others.iter().map(lacks),
                "use the preload library, which needs no module with the open driver: start \
                 programs with `rs-peermem run -- PROGRAM`",
            )),
            None => NoDriver::NotFound(Diagnostic::new(
                format!("found no NVIDIA driver for kernel {release}"),
                evidence,
                "install the driver's module for that kernel, in the version and flavour that \
                 this host uses, or set NVIDIA_KO to its nvidia.ko",
            )),
        })
    }

    /// A driver pod that restarts keeps the loaded driver, and then has its source and no module.
    fn loaded_by_operator(host: &Host, release: &str) -> Option<Self> {
        if !Operator::Gpu.is_present(host) || !is_running(host, release) {
            return None;
        }
        let text = |file: &str| host.text(Path::new(LOADED).join(file)).ok();
        let (version, taint) = (text("version")?, text("taint")?);
        let symbols = host.text("/proc/kallsyms").ok()?;
        let exports = symbols.lines().filter_map(|line| {
            let (_, symbol) = line.strip_suffix("\t[nvidia]")?.rsplit_once(' ')?;
            (is_nv_p2p(symbol) && !symbol.contains('.')).then(|| Export {
                symbol: symbol.into(),
                crc: 0,
                module: "nvidia".into(),
                gpl_only: false,
            })
        });
        let mut driver = Self {
            version: version.trim().into(),
            proprietary: taint.contains('P'),
            is_tegra: false,
            module: LOADED.into(),
            exports: exports.collect(),
        };
        if let Ok(recorded) = symvers::read(host, &driver.record_dir(release)) {
            driver.exports = recorded;
        }
        Some(driver)
    }

    /// The directory of the `Module.symvers` that outlasts this driver's `nvidia.ko`.
    pub fn record_dir(&self, release: &str) -> PathBuf {
        Path::new(RECORDS).join(format!("{release}-{}-{}", self.flavour(), self.version))
    }

    pub fn is_known_only_as_loaded(&self) -> bool {
        self.module == Path::new(LOADED)
    }

    /// The kernel does not show a loaded module's symbol versions. If none were recorded, the
    /// imports go without them, which Debian's kernels refuse.
    pub fn lacks_versions(&self) -> bool {
        self.is_known_only_as_loaded() && self.exports.iter().all(|export| export.crc == 0)
    }

    fn has_nv_p2p(&self) -> bool {
        self.exports.iter().any(|export| export.symbol == GET_PAGES)
    }

    pub fn flavour(&self) -> &'static str {
        match (self.is_tegra, self.proprietary) {
            (true, _) => "Jetson",
            (_, true) => "proprietary",
            _ => "open",
        }
    }

    /// The files that may be it. This opens none of them.
    pub fn candidates(host: &Host, modules: &Modules) -> Vec<PathBuf> {
        let mut files = Self::discrete(host, modules);
        files.extend(modules.named(TEGRA));
        files
    }

    /// The files that `modprobe nvidia` may load.
    ///
    /// Debian may have several, and has a rule for the one in use.
    fn discrete(host: &Host, modules: &Modules) -> Vec<PathBuf> {
        let mut files = modules.matching(is_gpu_driver);
        let release = crate::file_name(&modules.dir);
        // The Operator runs its own driver even if the host has the files of another.
        let is_operators = Operator::Gpu.ready_since(host).is_some() && is_running(host, &release);
        if files.is_empty() || is_operators {
            return Modules::inside(host, Operator::Gpu, &release).matching(is_gpu_driver);
        }

        let rules = Rules::of(host);
        let rule = rules.all("install", "nvidia").next();
        let rule = rule.unwrap_or_default().replace('-', "_");
        let is_named = |file: &PathBuf| {
            let name = module_name(file);
            rule.split([' ', ';'])
                .any(|word| Some(word) == name.as_deref())
        };
        let preferences: [&dyn Fn(&PathBuf) -> bool; 2] = [&is_named, &|it| modules.is_chosen(it)];
        for is_preferred in preferences {
            if files.iter().any(is_preferred) {
                files.retain(is_preferred);
            }
        }
        files
    }

    fn read(host: &Host, path: &Path, release: &str) -> Result<Self, String> {
        let module = ModuleFile::read(host, path).map_err(|error| error.to_string())?;
        // Such a link says that a module for an earlier kernel also suits this one.
        let is_weak = path.iter().any(|part| part == "weak-updates");
        if let Some(other) = module.release().filter(|it| *it != release && !is_weak) {
            return Err(format!("it is for kernel {other}"));
        }
        let mut driver = Self {
            version: module.info("version").unwrap_or("unknown").to_owned(),
            proprietary: module.is_proprietary(),
            is_tegra: module_name(path).is_some_and(|name| name == TEGRA),
            module: path.to_owned(),
            exports: module.exports,
        };
        driver.exports.retain(|export| is_nv_p2p(&export.symbol));
        Ok(driver)
    }
}

fn is_running(host: &Host, release: &str) -> bool {
    host.running_kernel()
        .is_ok_and(|running| running == release)
}

pub fn is_nv_p2p(symbol: &str) -> bool {
    symbol.starts_with("nvidia_p2p_")
}

/// The parameters of the driver that is loaded, less their prefix `NVreg_`.
pub(crate) struct DriverParameters(String);

impl DriverParameters {
    pub fn of(host: &Host) -> Option<Self> {
        host.text("/proc/driver/nvidia/params").ok().map(Self)
    }

    pub fn skips_topology_check(&self) -> bool {
        field(&self.0, "GrdmaPciTopoCheckOverride").is_some_and(|value| value != "0")
    }

    /// The numbers, and the registry keys. The other strings hold paths and UUIDs.
    pub fn impersonal(&self) -> BTreeMap<String, String> {
        let pairs = self.0.lines().filter_map(|line| line.split_once(": "));
        pairs
            .filter(|(name, value)| {
                *name == "RegistryDwords"
                    || value.parse::<u64>().is_ok() && !name.starts_with("DeviceFile")
            })
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    pub fn skips_iommu(&self) -> bool {
        field(&self.0, "DmaRemapPeerMmio") == Some("0")
    }
}
