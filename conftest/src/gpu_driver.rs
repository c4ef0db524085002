// SPDX-License-Identifier: GPL-2.0 OR MIT

//! NVIDIA's driver, as installed for one kernel.

use crate::modules::{module_name, GPU_CONTAINER};
use crate::{Export, Host, ModuleFile, Modules, Refusal, Rules};
use std::path::{Path, PathBuf};

const TEGRA: &str = "nvidia_p2p";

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

impl GpuDriver {
    /// `given` is the user's choice of module.
    pub fn find(host: &Host, modules: &Modules, given: Option<&Path>) -> Result<Self, Refusal> {
        let release = crate::file_name(&modules.dir);
        let (candidates, mut evidence) = match given {
            Some(path) => (vec![path.to_owned()], Vec::new()),
            None => (
                Self::candidates(host, modules),
                vec![format!("looked in {}", modules.dir.display())],
            ),
        };
        let mut found = Vec::new();
        for path in candidates {
            match Self::read(host, &path, &release) {
                Ok(driver) => found.push(driver),
                Err(reason) => evidence.push(format!("{}: {reason}", path.display())),
            }
        }
        if found.len() > 1 {
            return Err(Refusal::new(
                format!("kernel {release} has more than one NVIDIA driver"),
                found
                    .iter()
                    .map(|driver| driver.module.display().to_string()),
                "set NVIDIA_KO to the one that will be loaded",
            ));
        }
        found.pop().ok_or_else(|| {
            Refusal::new(
                format!("found no NVIDIA driver for kernel {release}"),
                evidence,
                "install the driver for that kernel (on Debian, nvidia-open-kernel-dkms), \
                 or set NVIDIA_KO to its nvidia.ko",
            )
        })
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
        if files.is_empty() {
            let release = crate::file_name(&modules.dir);
            return Modules::inside(host, GPU_CONTAINER, &release).matching(is_gpu_driver);
        }

        let rules = Rules::of(host);
        let rule = rules
            .all("install", "nvidia")
            .next()
            .unwrap_or_default()
            .replace('-', "_");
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
        match driver.exports.is_empty() {
            true => Err("it exports no nvidia_p2p function".into()),
            false => Ok(driver),
        }
    }
}

pub fn is_nv_p2p(symbol: &str) -> bool {
    symbol.starts_with("nvidia_p2p_")
}

/// Debian renames the file, to `nvidia-current-open.ko` for one, so any such name may be it.
pub fn is_gpu_driver(name: &str) -> bool {
    let siblings = [
        "_drm",
        "_fs",
        "_modeset",
        "_p2p",
        "_peermem",
        "_uvm",
        "_vfio",
        "_backlight",
    ];
    name == "nvidia" || name.starts_with("nvidia_") && !siblings.iter().any(|it| name.ends_with(it))
}
