// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether the kernel would load a module: each import against the module that will provide it.
//!
//! modpost goes by the symbol versions that it was given, and by the licence that a module
//! declares. The loader goes by what is installed, and refuses with no more than "Unknown symbol".

use crate::gpu_driver::{is_nv_p2p, GpuDriver};
use crate::module_file::ModuleFile;
use crate::modules::Modules;
use crate::peer_core::{CoreModule, PEER_SYMBOLS};
use crate::symvers::{self, Export};
use crate::{Diagnostic, Host};
use std::fmt;
use std::path::Path;

#[derive(Debug, PartialEq)]
pub enum Mismatch {
    Missing { symbol: String },
    Version { symbol: String, provider: String },
    GplOnly { symbol: String },
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { symbol } => write!(f, "nothing that is installed exports {symbol}"),
            Self::Version { symbol, provider } => {
                write!(f, "{provider} has another version of {symbol}")
            }
            Self::GplOnly { symbol } => {
                write!(
                    f,
                    "it imports {symbol}, which is GPL-only, beside the proprietary GPU driver"
                )
            }
        }
    }
}

/// What there is to import on one kernel.
pub struct Providers {
    /// The first of a name counts.
    exports: Vec<Export>,
    pub proprietary: bool,
    /// Without the kernel's headers, its own exports go unchecked.
    knows_the_kernel: bool,
}

impl Providers {
    /// `kernel` is the kernel's own exports, and `driver` is `None` if none is installed.
    pub fn new(
        kernel: Option<&[Export]>,
        driver: Option<&GpuDriver>,
        core: Option<&CoreModule>,
    ) -> Self {
        let driver_exports = driver.map(|driver| (&driver.module, &driver.exports));
        let of_modules = driver_exports
            .into_iter()
            .chain(core.map(|it| (&it.path, &it.exports)));
        let exports = of_modules.flat_map(|(path, exports)| {
            exports.iter().map(|export| Export {
                module: path.display().to_string(),
                ..export.clone()
            })
        });
        Self {
            exports: exports
                .chain(kernel.unwrap_or_default().iter().cloned())
                .collect(),
            proprietary: driver.is_some_and(|driver| driver.proprietary),
            knows_the_kernel: kernel.is_some(),
        }
    }

    /// Those that are installed beside `modules`.
    pub fn installed(host: &Host, modules: &Modules, nvidia_ko: Option<&Path>) -> Self {
        Self::new(
            symvers::read(host, &modules.dir.join("build"))
                .ok()
                .as_deref(),
            GpuDriver::find(host, modules, nvidia_ko).ok().as_ref(),
            CoreModule::find(host, modules).as_ref(),
        )
    }

    /// For a core that is known only by its `Module.symvers`, as on a machine that only builds.
    pub fn assume(&mut self, exports: &[Export]) {
        self.exports.extend_from_slice(exports);
    }

    pub fn mismatches(&self, module: &ModuleFile) -> Vec<Mismatch> {
        let mismatch = |symbol: &String| {
            let symbol = symbol.clone();
            let Some(export) = self.exports.iter().find(|export| export.symbol == symbol) else {
                let is_from_a_module = is_nv_p2p(&symbol) || PEER_SYMBOLS.contains(&&*symbol);
                return (is_from_a_module || self.knows_the_kernel)
                    .then_some(Mismatch::Missing { symbol });
            };
            if self.proprietary && export.gpl_only {
                return Some(Mismatch::GplOnly { symbol });
            }
            let differs = module
                .versions
                .get(&symbol)
                .is_some_and(|crc| *crc != export.crc && export.crc != 0);
            let provider = export.module.clone();
            differs.then_some(Mismatch::Version { symbol, provider })
        };
        module.imports.iter().filter_map(mismatch).collect()
    }

    /// Refuses the module at `path` unless it would load.
    pub fn check(&self, host: &Host, path: &Path) -> Result<(), Diagnostic> {
        let module = ModuleFile::read(host, path).map_err(Diagnostic::io("read", path))?;
        let mismatches = self.mismatches(&module);
        let remedy = match mismatches.first() {
            None => return Ok(()),
            Some(Mismatch::GplOnly { .. }) => {
                "build it again; if this is a new build, install the open GPU driver, \
                 or use a kernel without debugging options"
            }
            Some(_) => {
                "build it again for the GPU driver and OFED that are installed; if this is a new \
                 build, check NVIDIA_KO and OFED_DIR, or reinstall the module named above"
            }
        };
        let evidence = mismatches.iter().take(8).map(ToString::to_string);
        Err(Diagnostic::new(
            format!("the kernel would not load {}", path.display()),
            evidence,
            remedy,
        ))
    }
}
