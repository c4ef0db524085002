// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decides when DKMS builds the module.
//!
//! DKMS's own `AUTOINSTALL` cannot wait for a provider that may or may not be there, never builds
//! again when one changes, and fails the kernel's installation with any build. So `dkms.conf`
//! leaves that out, and hooks that run after DKMS's own come here.

use crate::{build, command};
use conftest::{
    file_name, GpuDriver, Host, ModuleFile, Modules, Options, Providers, Refusal, Survey,
};
use rustix::fs::{flock, FlockOperation};
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

const PACKAGE: &str = "rs-peermem";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const TREE: &str = "/var/lib/dkms/rs-peermem";
const REHEARSAL: &str = "/var/cache/rs-peermem-rehearsal";
const LOCK: &str = "/run/rs-peermem.lock";

/// Whether there is a source for DKMS to build.
pub fn is_installed(host: &Host) -> bool {
    host.is_file(format!("/usr/src/{PACKAGE}-{VERSION}/dkms.conf"))
}

/// Brings the kernels `releases` up to date, or else all. One that cannot have the module is
/// skipped with the reason, which is no error.
pub fn sync(host: &Host, releases: &[&str]) -> Result<(), Refusal> {
    if !is_installed(host) {
        return Ok(());
    }
    let _lock = lock()?;
    let settings = build::settings(host)?;
    let mut kernels = host.entries(Modules::parent(host));
    kernels.retain(|dir| host.is_dir(dir.join("kernel")));
    let kernels: Vec<String> = kernels.iter().map(|dir| file_name(dir)).collect();
    let all: Vec<&str> = kernels.iter().map(String::as_str).collect();

    for release in if releases.is_empty() { &all } else { releases } {
        let mut options = settings.options(release)?;
        if let Err(refusal) = sync_kernel(host, release, &mut options) {
            eprintln!("rs_peermem: not built for kernel {release}\n{refusal}");
            remove_if_unloadable(host, release, &options);
        }
    }
    Ok(())
}

fn sync_kernel(host: &Host, release: &str, options: &mut Options) -> Result<(), Refusal> {
    let survey = Survey::of(host, options)?;
    let installed = Modules::of(host, release).named("rs_peermem");
    let installed = installed.and_then(|path| ModuleFile::read(host, &path).ok());
    if installed.is_some_and(|it| it.info("inputs") == Some(&survey.inputs(options))) {
        return Ok(());
    }
    build::check_tools(host, &survey, options)?;

    let backend = survey.route.backend().name();
    eprintln!("rs_peermem: building the {backend} backend for kernel {release}");
    if would_load(host, release, options) {
        rehearse(release, &survey)?;
    }
    // Not every DKMS can build again what it has built. This fails if there is nothing to remove.
    let _ = dkms("remove", VERSION, &["-k", release]);
    dkms("install", VERSION, &["-k", release, "--force"]).map_err(|mut evidence| {
        let log = host
            .text(format!("{TREE}/{VERSION}/build/make.log"))
            .unwrap_or_default();
        let errors = log.lines().skip_while(|line| !line.contains("error"));
        evidence.extend(errors.take(12).map(Into::into));
        let remedy = "mend that, and run this again; DKMS itself is in the package dkms";
        Refusal::new(
            "DKMS could not build and install the module",
            evidence,
            remedy,
        )
    })?;
    eprintln!("rs_peermem: installed for kernel {release}");
    Ok(())
}

/// Builds in a copy of the source, so that a build which fails costs no module that works.
fn rehearse(release: &str, survey: &Survey) -> Result<(), Refusal> {
    let this = env::current_exe().unwrap_or_default();
    let script = r#"rm -rf "$0"; trap 'rm -rf "$0"' EXIT; cp -R "$1" "$0"; cd "$0"; shift; "$@""#;
    let (source, kdir) = (
        format!("/usr/src/{PACKAGE}-{VERSION}"),
        survey.kernel.dir.to_string_lossy(),
    );
    let arguments = [
        "-ec",
        script,
        REHEARSAL,
        &source,
        &this.to_string_lossy(),
        "build",
        release,
        &kdir,
    ];
    command::run("sh", &arguments)
        .map(drop)
        .map_err(|evidence| {
            Refusal::new(
                "the module does not build",
                evidence,
                "mend that, and run this again",
            )
        })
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
pub fn remove_all(host: &Host) -> Result<(), Refusal> {
    let _lock = lock()?;
    let mut versions = host.entries(TREE);
    versions.retain(|dir| host.link(dir.join("source")).is_ok());
    for version in versions.iter().map(|dir| file_name(dir)) {
        dkms("remove", &version, &["--all"]).map_err(|evidence| {
            let remedy = format!("delete {TREE}, and each rs_peermem.ko under /lib/modules");
            Refusal::new(
                format!("DKMS could not remove version {version}"),
                evidence,
                remedy,
            )
        })?;
    }
    // DKMS leaves it if a build has failed.
    let _ = fs::remove_dir(TREE);
    fs::remove_file(LOCK).map_err(Refusal::io("remove", Path::new(LOCK)))
}

fn dkms(verb: &str, version: &str, arguments: &[&str]) -> Result<(), Vec<String>> {
    command::run(
        "dkms",
        &[&[verb, "-m", PACKAGE, "-v", version], arguments].concat(),
    )
    .map(drop)
}

/// DKMS has one build directory for all kernels, and the boot unit may meet a package's hook.
fn lock() -> Result<File, Refusal> {
    if !rustix::process::geteuid().is_root() {
        return Err(Refusal::new(
            "only root can run DKMS",
            [],
            "run this with sudo",
        ));
    }
    lock_file(Path::new(LOCK)).map_err(Refusal::io("lock", Path::new(LOCK)))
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
