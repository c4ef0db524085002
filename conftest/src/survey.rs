// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that a build depends on, as found on a host.

use crate::{gpu_driver, GpuDriver, Host, Kernel, Options, PeerCore, Refusal, Route};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub struct Survey {
    pub kernel: Kernel,
    pub gpu_driver: GpuDriver,
    pub route: Route,
}

impl Survey {
    pub fn of(host: &Host, options: &Options) -> Result<Self, Refusal> {
        let kernel = Kernel::find(host, options)?;
        kernel.check_supported()?;
        let gpu_driver = GpuDriver::find(host, &kernel, options);
        let route = PeerCore::find(host, &kernel, options).and_then(|core| {
            Route::choose(options.backend, &kernel, gpu_driver.as_ref().ok(), core)
        });
        match (gpu_driver, route) {
            (Ok(gpu_driver), Ok(route)) => Ok(Self {
                kernel,
                gpu_driver,
                route,
            }),
            (Err(first), Err(second)) => Err(first.and(second)),
            (Err(refusal), _) | (_, Err(refusal)) => Err(refusal),
        }
    }

    /// OFED's directory, if the build is for its peer-memory core.
    pub fn ofed_dir(&self) -> Option<&Path> {
        self.route.peer_core()?.ofed_dir.as_deref()
    }

    /// Changes with the driver's and OFED's headers. make would go by their times, which a package
    /// or a link can put before those of the last build.
    pub(crate) fn header_digest(&self) -> String {
        let driver = gpu_driver::HEADERS.map(|header| self.gpu_driver.source.join(header));
        let ofed = self
            .ofed_dir()
            .map(|dir| dir.join("include/rdma/peer_mem.h"));
        let mut hasher = DefaultHasher::new();
        for header in driver.into_iter().chain(ofed) {
            fs::read(header).ok().hash(&mut hasher);
        }
        format!("{:x}", hasher.finish())
    }

    /// Kernel headers that have the `kernel` crate's metadata, if this host can use the crate.
    pub fn kernel_crate_dir(&self, options: &Options) -> Result<PathBuf, Refusal> {
        let release = &self.kernel.release;
        let otherwise = "leave RUNTIME out, to build the freestanding runtime";
        if !self.kernel.has("RUST") {
            let evidence = format!("kernel {release} lacks CONFIG_RUST");
            return Err(Refusal::new(
                "the kernel has no Rust support",
                [evidence],
                otherwise,
            ));
        }
        if self.gpu_driver.proprietary {
            return Err(Refusal::new(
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
        let config = |dir: &Path| dir.join(".config").canonicalize().ok();
        let is_usable =
            |dir: &&PathBuf| metadata(dir).is_file() && config(dir) == config(&self.kernel.dir);
        if let Some(dir) = dirs.iter().find(is_usable) {
            return Ok(dir.clone());
        }
        let absent = |dir: &PathBuf| format!("no {} suits these headers", metadata(dir).display());
        Err(Refusal::new(
            "the headers lack the kernel crate's metadata, which `make crate-metadata` builds",
            dirs.iter().map(absent),
            format!("run `make crate-metadata KVER={release}`, or {otherwise}"),
        ))
    }
}
