// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that a build depends on, as found on a host.

use crate::gpu_driver::{GpuDriver, NoDriver};
use crate::gpu_source::{self, find_gpu_source};
use crate::imports::Providers;
use crate::kernel::Kernel;
use crate::modules::Modules;
use crate::options::{Backend, Options};
use crate::peer_core::{CoreModule, Origin, PeerCore};
use crate::plan::BuildPlan;
use crate::prebuilt::Prebuilt;
use crate::rust_tools::is_too_old;
use crate::{Diagnostic, Host};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Survey {
    pub kernel: Kernel,
    pub gpu_driver: GpuDriver,
    pub gpu_source: PathBuf,
    /// Those of `nv-p2p.h` and `peer_mem.h`.
    pub header_dirs: [PathBuf; 2],
    pub plan: BuildPlan,
    /// The default of `persistent_api_support`.
    pub prefers_persistent_pins: bool,
    /// Changes with the driver's and OFED's headers. make would go by their times, which a package
    /// or a link can put before those of the last build.
    pub header_digest: String,
}

impl Survey {
    pub fn of(host: &Host, options: &Options) -> Result<Self, Diagnostic> {
        let kernel = Kernel::find(host, options)?;
        kernel.check_supported()?;
        let modules = Modules::of(host, &kernel.release);
        let driver = match GpuDriver::find(host, &modules, options.nvidia_ko.as_deref()) {
            // No core would help, so nothing is said of one.
            Err(NoDriver::LacksNvP2p(refusal)) => return Err(refusal),
            found => found.map_err(Diagnostic::from),
        };
        let core = match options.backend {
            Some(Backend::DmaBuf) => Ok(Err(Vec::new())),
            _ => PeerCore::find(
                host,
                &kernel,
                CoreModule::find(host, &modules).as_ref(),
                options,
            ),
        };
        let plan = core.and_then(|it| {
            BuildPlan::choose(host, options.backend, &kernel, driver.as_ref().ok(), it)
        });
        let driver = driver.and_then(|driver| {
            check_versions(&kernel, &driver)?;
            Ok((
                find_gpu_source(host, &driver, options.nvidia_src.as_deref())?,
                driver,
            ))
        });
        let ((gpu_source, gpu_driver), plan) = match (driver, plan) {
            (Ok(driver), Ok(plan)) => (driver, plan),
            (Err(first), Err(second)) => return Err(first.and(second)),
            (Err(refusal), _) | (_, Err(refusal)) => return Err(refusal),
        };

        let core_dir = plan.ofed_dir().unwrap_or(&kernel.dir);
        let of_driver = gpu_source::headers(&gpu_driver, &gpu_source, core_dir);
        let header_dirs = of_driver.clone().map(|mut header| {
            header.pop();
            header
        });
        let of_ofed = plan
            .ofed_dir()
            .map(|dir| dir.join("include/rdma/peer_mem.h"));
        let headers = of_driver
            .into_iter()
            .chain(of_ofed)
            .map(|it| host.text(it).ok());
        let has_only_persistent_pins = gpu_driver.is_tegra || plan.backend() == Backend::DmaBuf;
        Ok(Self {
            prefers_persistent_pins: has_only_persistent_pins
                || gpu_source::prefers_persistent_pins(host, &gpu_driver, &gpu_source),
            header_digest: digest(headers.collect::<Vec<_>>()),
            kernel,
            gpu_driver,
            gpu_source,
            header_dirs,
            plan,
        })
    }

    /// Where the providers' exports were read, apart from the kernel's headers. modpost copies the
    /// module names in those into C that becomes part of the module.
    pub fn export_files(&self) -> Vec<PathBuf> {
        let of_core = self.plan.peer_core().and_then(|core| match &core.origin {
            Origin::Kernel => None,
            Origin::Ofed(dir) => Some(dir.join("Module.symvers")),
            Origin::Module(file) => Some(file.clone()),
        });
        let driver = &self.gpu_driver;
        let of_driver = match driver.is_known_only_as_loaded() {
            true => driver
                .record_dir(&self.kernel.release)
                .join("Module.symvers"),
            false => driver.module.clone(),
        };
        [of_driver].into_iter().chain(of_core).collect()
    }

    /// Whether the build of `source` can do without a Rust compiler.
    pub fn prebuilt(
        &self,
        host: &Host,
        source: &Path,
        options: &Options,
    ) -> Result<Prebuilt, Diagnostic> {
        let kind = (self.plan.backend(), self.gpu_driver.is_tegra);
        Prebuilt::find(host, source, &self.kernel, kind, options)
    }

    /// Changes with all that calls for a new build. The module carries it as its `inputs`.
    pub fn inputs(&self, options: &Options) -> String {
        let (kernel, driver) = (&self.kernel, &self.gpu_driver);
        let crcs = |core: &PeerCore| core.exports.iter().map(|it| it.crc).collect::<Vec<_>>();
        digest((
            (&kernel.release, &kernel.config, &kernel.exports),
            (&driver.version, driver.proprietary, &driver.exports),
            (self.plan.peer_core().map(crcs), &self.header_digest),
            (
                options.drop_in,
                options.runtime.map(|it| it.name()),
                &options.rustc,
                &options.bindgen,
            ),
            self.prefers_persistent_pins,
            env!("CARGO_PKG_VERSION"),
        ))
    }

    /// The backend, the GPU driver and the core, in the letters that a package's name may have.
    /// The module carries this as its `providers`.
    pub fn providers(&self, host: &Host) -> String {
        let driver = &self.gpu_driver;
        let mut words = vec![self.plan.backend().name().to_owned()];
        words.push(format!("{}-{}", driver.flavour(), driver.version));
        words.extend(self.plan.peer_core().map(|core| match core.origin {
            Origin::Kernel => "inbox".into(),
            _ => format!("ofed-{}", core.ofed_version(host, &self.kernel.release)),
        }));
        let is_foreign = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        words.join("-").to_lowercase().replace(is_foreign, ".")
    }

    /// Refuses the module at `path` unless it would load beside the modules that are installed.
    /// Returns whether all of those were there to be asked.
    pub fn check_module(
        &self,
        host: &Host,
        path: &Path,
        options: &Options,
    ) -> Result<bool, Diagnostic> {
        let installed = CoreModule::find(host, &Modules::of(host, &self.kernel.release));
        let kernel = Some(&self.kernel.exports[..]);
        let mut providers = Providers::new(kernel, Some(&self.gpu_driver), installed.as_ref());
        let absent = self.plan.peer_core().filter(|core| {
            installed.is_none() && core.origin != Origin::Kernel && !options.for_installation
        });
        providers.assume(absent.map_or(&[], |core| &core.exports));
        providers.check(host, path).map(|()| absent.is_none())
    }

    /// Kernel headers that have the `kernel` crate's metadata, if this host can use the crate.
    pub fn kernel_crate_dir(&self, host: &Host, options: &Options) -> Result<PathBuf, Diagnostic> {
        let release = &self.kernel.release;
        let otherwise = "leave RUNTIME out, to build the freestanding runtime";
        if !self.kernel.has("RUST") {
            let evidence = format!("kernel {release} lacks CONFIG_RUST");
            return Err(Diagnostic::new(
                "the kernel has no Rust support",
                [evidence],
                otherwise,
            ));
        }
        if let Some(rustc) = self
            .kernel
            .value("RUSTC_VERSION_TEXT")
            .filter(|it| is_too_old(it))
        {
            return Err(Diagnostic::new(
                "the kernel's crate was built by a rustc that is too old for this module",
                [format!("kernel {release} was built by {rustc}")],
                otherwise,
            ));
        }
        if self.gpu_driver.proprietary {
            return Err(Diagnostic::new(
                "the kernel crate is GPL-only, and the GPU driver is proprietary",
                [format!(
                    "the driver is {}",
                    self.gpu_driver.module.display()
                )],
                format!("install the open driver, or {otherwise}"),
            ));
        }
        let cached = options
            .crate_cache
            .as_ref()
            .map(|cache| cache.join(release));
        let dirs: Vec<PathBuf> = [self.kernel.dir.clone()]
            .into_iter()
            .chain(cached)
            .collect();
        let metadata = |dir: &Path| dir.join("rust/libkernel.rmeta");
        // The cache holds links to the headers that it was made from, which KDIR may not be.
        let config = |dir: &Path| host.resolve(dir.join(".config")).ok();
        let is_usable =
            |dir: &&PathBuf| host.is_file(metadata(dir)) && config(dir) == config(&self.kernel.dir);
        if let Some(dir) = dirs.iter().find(is_usable) {
            return Ok(dir.clone());
        }
        let absent = |dir: &PathBuf| format!("no {} suits these headers", metadata(dir).display());
        Err(Diagnostic::new(
            "the headers lack the kernel crate's metadata, which `make crate-metadata` builds",
            dirs.iter().map(absent),
            format!("run `make crate-metadata KVER={release}`, or {otherwise}"),
        ))
    }
}

/// With no CRCs the module would build, and fail only when it is loaded.
fn check_versions(kernel: &Kernel, driver: &GpuDriver) -> Result<(), Diagnostic> {
    if kernel.has("MODVERSIONS")
        && !driver.lacks_versions()
        && driver.exports.iter().any(|export| export.crc == 0)
    {
        return Err(Diagnostic::new(
            "the GPU driver's module has no symbol versions, and the kernel needs them",
            [format!("it is {}", driver.module.display())],
            "reinstall the driver, or set NVIDIA_KO to a copy that has not been stripped",
        ));
    }
    Ok(())
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:x}", hasher.finish())
}
