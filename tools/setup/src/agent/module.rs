// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds, loads and unloads the module for the agent.
//!
//! It uses the system calls and not modprobe, which would bring back a driver that an Operator has
//! just unloaded.

use crate::build::Build;
use rs_peermem_host::clients::{Clients, ModuleStatus, NVIDIAS, OURS};
use rs_peermem_host::peer_core::{self, PEER_SYMBOLS};
use rs_peermem_host::settings::Settings;
use rs_peermem_host::{Diagnostic, Host};
use rs_peermem_uapi::proc;
use rustix::fs::OFlags;
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::path::PathBuf;

/// The only build whose name the Operators know.
const SETTINGS: &str = "BACKEND=peer-memory\nDROP_IN=yes\nRUNTIME=freestanding";
const NAME: &CStr = c"nvidia_peermem";
const IN_SYSFS: &str = "/sys/module/nvidia_peermem";
/// The image keeps the source here, because the host's `/usr/src` is mounted over its own.
const SOURCE: &str = "/usr/share/rs-peermem/source";

pub fn is_loaded(host: &Host) -> bool {
    Clients::of(host).ours == Some(NVIDIAS)
}

/// Refuses a host on which no build could be loaded now.
pub fn check_host(host: &Host) -> Result<(), Diagnostic> {
    let clients = Clients::of(host);
    if clients.ours == Some(OURS) {
        return Err(Diagnostic::new(
            "the host has loaded rs_peermem under its own name, which no Operator can unload",
            [format!("{} exists, and {IN_SYSFS} does not", proc::DIR)],
            "remove the host's package rs-peermem-dkms, and run `rmmod rs_peermem`",
        ));
    }
    if !clients.others.is_empty() {
        return Err(Diagnostic::new(
            "NVIDIA's own peer-memory client is loaded",
            [format!("/sys/module has it, and there is no {}", proc::DIR)],
            "set driver.rdma.enabled=false in the GPU Operator's values, which restarts its \
             driver pods",
        ));
    }
    if !peer_core::is_running(host)? {
        return Err(Diagnostic::new(
            "this node has no peer-memory core, so there is nothing to load",
            [format!("/proc/kallsyms has no {}", PEER_SYMBOLS[0])],
            "give jobs the preload library, which needs no module; containers.md says how",
        ));
    }
    Ok(())
}

/// A module's file, built for the drivers that are running.
pub struct Built {
    path: PathBuf,
    lacks_versions: bool,
}

/// Returns at once if the host's cache has the build for these drivers.
pub fn build(host: &Host) -> Result<Built, Diagnostic> {
    let build = Build::new(
        host,
        &Settings::parse(SETTINGS)?,
        &host.running_kernel()?,
        None,
    )?;
    Ok(Built {
        path: build.ahead(SOURCE.as_ref())?,
        lacks_versions: build.survey.gpu_driver.lacks_versions(),
    })
}

pub fn load(built: &Built, parameters: &str) -> Result<(), Diagnostic> {
    let file = File::open(&built.path).map_err(Diagnostic::io("read", &built.path))?;
    let parameters = CString::new(parameters).expect("an argument has no NUL");
    rustix::system::finit_module(file, &parameters, 0).map_err(|errno| {
        let advice = match errno {
            Errno::PERM => "give the container CAP_SYS_MODULE, and see kernel.modules_disabled",
            Errno::KEYREJECTED | Errno::NOKEY => {
                "the kernel demands signed modules, and the agent signs none; use the host packages"
            }
            Errno::NOENT => "a driver is not loaded; see its pod",
            Errno::NOEXEC => {
                // So that a damaged file, or one from a wrong compiler, is not tried for ever.
                let _ = std::fs::remove_file(&built.path);
                "build the image on a base that has the compiler of the node's kernel"
            }
            Errno::INVAL if built.lacks_versions => {
                "if the kernel log says `no symbol version`, reboot the node: the restarted driver \
                 pod has no nvidia.ko to read them from. Otherwise check the module's parameters"
            }
            _ => "see the node's kernel log, and check the module's parameters",
        };
        Diagnostic::new("the kernel refused the module", [errno.to_string()], advice)
    })
}

/// Says what became of the module. A live region holds it, and is never taken away.
pub fn unload(host: &Host) -> String {
    if !is_loaded(host) {
        return "it was not loaded".into();
    }
    match rustix::system::delete_module(NAME, OFlags::NONBLOCK.bits() as i32) {
        Ok(()) | Err(Errno::NOENT) => "unloaded".into(),
        Err(Errno::WOULDBLOCK) => "left loaded, because regions are live".into(),
        Err(errno) => format!("left loaded: {errno}"),
    }
}

/// Whether the loaded module has another version or other parameters than this agent would load.
/// An earlier agent leaves its module behind if regions are live.
pub fn is_outdated(host: &Host, parameters: &str) -> bool {
    let Some(status) = ModuleStatus::of(host) else {
        return false;
    };
    let default = status.persistent_default;
    let wanted = format!("peerdirect_support=0 persistent_api_support={default} {parameters}");
    let wanted: BTreeMap<_, _> = wanted
        .split_whitespace()
        .filter_map(|it| it.split_once('='))
        .collect();
    let loaded = Clients::of(host).parameters(host);
    let differs =
        |(name, value): (&str, &str)| loaded.get(name).is_some_and(|loaded| loaded != value);
    status.version != env!("CARGO_PKG_VERSION") || wanted.into_iter().any(differs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_module_with_another_version_or_other_parameters_is_outdated() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(&path[1..]);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let host = Host::new(root.path());
        let version = env!("CARGO_PKG_VERSION");
        let status = |default| format!("version={version}\npersistent_api_default={default}\n");
        write(proc::STATUS, &status(1));
        write(
            &format!("{IN_SYSFS}/parameters/persistent_api_support"),
            "0\n",
        );
        assert!(!is_outdated(&host, "persistent_api_support=0 "));
        assert!(is_outdated(&host, ""));
        write(proc::STATUS, &status(0));
        assert!(!is_outdated(&host, ""));
        assert!(is_outdated(&host, "persistent_api_support=1"));
        write(proc::STATUS, "version=0.1.0\n");
        assert!(is_outdated(&host, "persistent_api_support=0 "));
    }
}
