// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decides when DKMS builds the module.
//!
//! DKMS's own `AUTOINSTALL` never builds again when a provider arrives or changes, and some of its
//! versions cannot skip a kernel without failing that kernel's installation. So hooks that run
//! after DKMS's own come here.

use crate::build::{self, Build};
use crate::command;
use rs_peermem_host::distro::Distro;
use rs_peermem_host::gpu_driver::GpuDriver;
use rs_peermem_host::imports::Providers;
use rs_peermem_host::module_file::ModuleFile;
use rs_peermem_host::modules::Modules;
use rs_peermem_host::next_build::NO_AUTOINSTALL;
use rs_peermem_host::options::Options;
use rs_peermem_host::settings::Settings;
use rs_peermem_host::{file_name, Diagnostic, Host};
use rustix::fs::{flock, FlockOperation};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const PACKAGE: &str = "rs-peermem";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SOURCE: &str = concat!("/usr/src/rs-peermem-", env!("CARGO_PKG_VERSION"));
const TREE: &str = "/var/lib/dkms/rs-peermem";
const LOCK: &str = "/run/rs-peermem.lock";

/// Who asks for a sync.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    User,
    /// A hook, a trigger or the boot unit.
    Automatic,
}

/// Whether there is a source for DKMS to build.
fn is_installed(host: &Host) -> bool {
    host.is_file(format!("{SOURCE}/dkms.conf"))
}

/// Brings the kernels `releases` up to date, or else all. One that cannot have the module is
/// skipped with the reason, which is no error.
pub fn sync(host: &Host, caller: Caller, releases: &[String]) -> Result<(), Diagnostic> {
    if !is_installed(host) {
        return Ok(());
    }
    let _lock = lock()?;
    let synced = if caller == Caller::Automatic && host.is_file(NO_AUTOINSTALL) {
        let this = std::env::current_exe().unwrap_or_default();
        eprintln!(
            "rs_peermem: not building, because there is {NO_AUTOINSTALL}; to build, run: {} sync",
            this.display()
        );
        Ok(())
    } else {
        sync_kernels(host, releases)
    };
    // A later `dkms build` is to compile, since the toolchain may have changed.
    let _ = build::discard_kept_module();
    // `dkms autoinstall` builds only what has been added, and removing a last build undoes that.
    if host.link(format!("{TREE}/{VERSION}/source")).is_err() {
        if let Err(complaint) = dkms("add", VERSION, &[]) {
            eprintln!("rs_peermem: dkms add failed: {}", complaint.join(" "));
        }
    }
    synced
}

fn sync_kernels(host: &Host, releases: &[String]) -> Result<(), Diagnostic> {
    let settings = build::settings(host)?;
    let mut kernels = host.entries(Modules::parent(host));
    kernels.retain(|dir| host.is_dir(dir.join("kernel")));
    let kernels: Vec<String> = kernels.iter().map(|dir| file_name(dir)).collect();

    for release in if releases.is_empty() {
        &kernels
    } else {
        releases
    } {
        if let Err(refusal) = sync_kernel(host, &settings, release) {
            eprintln!("rs_peermem: not built for kernel {release}\n{refusal}");
            remove_if_unloadable(host, release, &settings.options(release)?);
        }
    }
    Ok(())
}

fn sync_kernel(host: &Host, settings: &Settings, release: &str) -> Result<(), Diagnostic> {
    let build = Build::new(host, settings, release, None)?;
    let installed = Modules::of(host, release).named("rs_peermem");
    let installed = installed.and_then(|path| ModuleFile::read(host, &path).ok());
    let inputs = build.survey.inputs(&build.options);
    if installed.is_some_and(|it| it.info("inputs") == Some(&inputs)) {
        return Ok(());
    }
    build.ahead(SOURCE.as_ref())?;

    // Not every DKMS can build again what it has built. This fails if there is nothing to remove.
    let _ = dkms("remove", VERSION, &["-k", release]);
    dkms("install", VERSION, &["-k", release, "--force"]).map_err(|mut evidence| {
        let log = host
            .text(format!("{TREE}/{VERSION}/build/make.log"))
            .unwrap_or_default();
        let errors = log.lines().skip_while(|line| !line.contains("error"));
        evidence.extend(errors.take(12).map(Into::into));
        let remedy = "fix that, and run this again; DKMS itself is in the package dkms";
        Diagnostic::new("DKMS could not install the module", evidence, remedy)
    })?;
    eprintln!("rs_peermem: installed for kernel {release}");
    if host.has_secure_boot() {
        let enrol = Distro::of(host).enrol_dkms_key().to_shell();
        eprintln!(
            "rs_peermem: Secure Boot is on. Unless DKMS's key is enrolled, run this and reboot: \
             {enrol}"
        );
    }
    Ok(())
}

/// For `dkms autoinstall`, which skips the kernel if this fails. `sync` may hold the lock.
pub fn prepare(host: &Host, release: &str, kdir: &str) -> Result<(), Diagnostic> {
    let build = build::settings(host).and_then(|it| Build::new(host, &it, release, Some(kdir)));
    // In the build directory, DKMS has applied the administrator's patches.
    let patched = Path::new(TREE).join(VERSION).join("build");
    let is_there = std::env::current_dir().is_ok_and(|here| here == patched);
    let source = if is_there {
        &patched
    } else {
        Path::new(SOURCE)
    };
    build
        .and_then(|build| build.ahead(source).map(drop))
        .inspect_err(|_| eprintln!("rs_peermem: not built for kernel {release}"))
}

/// Whether a module is installed, and suits its providers. Of several GPU drivers, any will do.
fn would_load(host: &Host, release: &str, options: &Options) -> bool {
    let modules = Modules::of(host, release);
    let drivers = match &options.nvidia_ko {
        Some(given) if host.is_file(given) => vec![given.clone()],
        _ => GpuDriver::candidates(host, &modules),
    };
    modules.named("rs_peermem").is_some_and(|path| {
        let suits = |driver: &PathBuf| {
            Providers::installed(host, &modules, Some(driver))
                .check(host, &path)
                .is_ok()
        };
        drivers.iter().any(suits)
    })
}

/// A module that still suits its providers stays, as when only the compiler has gone.
fn remove_if_unloadable(host: &Host, release: &str, options: &Options) {
    if Modules::of(host, release).named("rs_peermem").is_none() {
        return;
    }
    if would_load(host, release, options) {
        eprintln!("rs_peermem: the last build for {release} will still load, and is kept");
    } else if dkms("remove", VERSION, &["-k", release]).is_ok() {
        eprintln!("rs_peermem: the last build for {release} would not load, and is removed");
    }
}

/// Of every version.
pub fn remove_all(host: &Host) -> Result<(), Diagnostic> {
    let _lock = lock()?;
    let mut versions = host.entries(TREE);
    versions.retain(|dir| host.link(dir.join("source")).is_ok());
    for version in versions.iter().map(|dir| file_name(dir)) {
        dkms("remove", &version, &["--all"]).map_err(|evidence| {
            let remedy = format!("delete {TREE}, and each rs_peermem.ko under /lib/modules");
            Diagnostic::new(
                format!("DKMS could not remove version {version}"),
                evidence,
                remedy,
            )
        })?;
    }
    // DKMS leaves it if a build has failed.
    let _ = fs::remove_dir(TREE);
    let _ = fs::remove_dir_all(build::AHEAD);
    fs::remove_file(LOCK).map_err(Diagnostic::io("remove", Path::new(LOCK)))
}

fn dkms(verb: &str, version: &str, arguments: &[&str]) -> Result<(), Vec<String>> {
    command::run(
        "dkms",
        &[&[verb, "-m", PACKAGE, "-v", version], arguments].concat(),
    )
    .map(drop)
}

/// DKMS has one build directory for all kernels, and the boot unit may meet a package's hook.
fn lock() -> Result<File, Diagnostic> {
    if !rustix::process::geteuid().is_root() {
        return Err(Diagnostic::new(
            "only root can run DKMS",
            [],
            "run this with sudo",
        ));
    }
    lock_file(Path::new(LOCK)).map_err(Diagnostic::io("lock", Path::new(LOCK)))
}

/// [`remove_all`] deletes the file that it holds. A lock on that one would exclude no newcomer.
fn lock_file(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        flock(&file, FlockOperation::LockExclusive)?;
        if file.metadata()?.nlink() > 0 {
            return Ok(file);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::thread;

    #[test]
    fn a_lock_that_was_awaited_while_its_file_was_deleted_still_excludes() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().canonicalize().unwrap().join("lock");
        let times_open = || {
            let files = fs::read_dir("/proc/self/fd").unwrap().flatten();
            files
                .filter(|it| it.path().read_link().is_ok_and(|it| it == path))
                .count()
        };
        let first = lock_file(&path).unwrap();
        let _second = thread::scope(|scope| {
            let waiter = scope.spawn(|| lock_file(&path).unwrap());
            while times_open() < 2 && !waiter.is_finished() {
                thread::yield_now();
            }
            fs::remove_file(&path).unwrap();
            drop(first);
            waiter.join().unwrap()
        });
        let third = File::create(&path).unwrap();
        assert!(flock(third, FlockOperation::NonBlockingLockExclusive).is_err());
    }
}
