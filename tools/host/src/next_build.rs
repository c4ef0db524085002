// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the next DKMS build of rs_peermem would lack. This asks what the build itself asks, short
//! of opening the GPU driver's module or running a compiler.

use crate::gpu_source::has_any_gpu_source;
use crate::kernel::Kernel;
use crate::modules::Modules;
use crate::options::{Backend, Options};
use crate::prebuilt::Prebuilt;
use crate::rust_tools::{candidates, core_source, SYSTEM_PATH};
use crate::settings::Settings;
use crate::sysfs::exists;
use crate::{file_name, Host};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// With this file, DKMS builds only what it is told to by name.
pub const NO_AUTOINSTALL: &str = "/etc/dkms/no-autoinstall";

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lack {
    /// The settings file has a mistake.
    Settings,
    Headers,
    /// The kernel has an option that the module does not support.
    SupportedKernel,
    Rustc,
    RustSrc,
    Bindgen,
    #[serde(rename = "nv-p2p.h")]
    GpuSource,
    /// From a later release.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DriverKind {
    Discrete,
    Tegra,
}

#[derive(Default)]
pub(crate) struct NextBuild {
    pub lacks: Vec<Lack>,
    /// The headers or the module's source could not be read, so `lacks` may be short.
    pub is_incomplete: bool,
}

/// For the kernel `release`, and the GPU driver that is running. `None` if DKMS has no rs_peermem.
pub(crate) fn check(host: &Host, release: &str, driver: Option<DriverKind>) -> Option<NextBuild> {
    let mut sources = ["/usr/src", "/var/lib/dkms"]
        .into_iter()
        .flat_map(|dir| host.entries(dir));
    let source = sources.find(|dir| file_name(dir).starts_with("rs-peermem"))?;
    let mut build = NextBuild::default();
    let Ok(options) = Settings::of(host).and_then(|settings| settings.options(release)) else {
        build.lacks.push(Lack::Settings);
        return Some(build);
    };
    let is_tegra = driver == Some(DriverKind::Tegra);

    let prebuilt = match Kernel::find(host, &options) {
        Ok(kernel) => {
            if kernel.check_supported().is_err() {
                build.lacks.push(Lack::SupportedKernel);
            }
            let backend = options.backend.unwrap_or(Backend::PeerMemory);
            let prebuilt = Prebuilt::find(host, &source, &kernel, (backend, is_tegra), &options);
            build.is_incomplete = prebuilt.is_err();
            prebuilt.ok()
        }
        Err(_) => {
            let usual = Modules::parent(host).join(release).join("build");
            build.is_incomplete = host.is_dir(options.kdir.as_ref().unwrap_or(&usual));
            build
                .lacks
                .extend((!build.is_incomplete).then_some(Lack::Headers));
            None
        }
    };
    let needs_rust = match prebuilt {
        Some(prebuilt) => !matches!(prebuilt, Prebuilt::Suits(_)),
        None => !Prebuilt::is_offered(host, &source, &options),
    };
    if needs_rust {
        build.lacks.extend(missing_rust_tools(host, &options));
    }
    if driver.is_some() && !has_any_gpu_source(host, is_tegra, options.nvidia_src.as_deref()) {
        build.lacks.push(Lack::GpuSource);
    }
    Some(build)
}

fn missing_rust_tools(host: &Host, options: &Options) -> Vec<Lack> {
    let find = |tool, given: &Option<PathBuf>| {
        let mut files = candidates(host, SYSTEM_PATH.as_ref(), tool, given.as_deref());
        // A tree with no `/usr/bin` says nothing of what is there.
        let may_exist =
            |file: &PathBuf| file.starts_with("/usr/bin") && exists(host, file).is_none();
        files.retain(|file| host.is_file(file) || may_exist(file));
        files
    };
    let lacks_core = |rustc: &Path| {
        let rustc = host.resolve(rustc).unwrap_or("/usr/bin/rustc".into());
        let sysroot = rustc.ancestors().nth(2).unwrap_or(&rustc);
        host.is_dir(sysroot.join("bin")) && core_source(host, sysroot).is_err()
    };
    let compilers = find("rustc", &options.rustc);
    let lacks_core = match compilers.is_empty() {
        true => lacks_core("/usr/bin/rustc".as_ref()),
        false => compilers.iter().all(|rustc| lacks_core(rustc)),
    };
    let tools = [
        (Lack::Rustc, compilers.is_empty()),
        (Lack::RustSrc, lacks_core),
        (Lack::Bindgen, find("bindgen", &options.bindgen).is_empty()),
    ];
    tools
        .into_iter()
        .filter_map(|(tool, is_missing)| is_missing.then_some(tool))
        .collect()
}
