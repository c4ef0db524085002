// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make shell`: a guest with the module loaded, for the user's own programs.

use crate::arch::Arch;
use crate::groups::Part;
use crate::machine::{Machine, APPLICATIONS, TRANSLATED_APPLICATIONS};
use crate::provision;
use crate::spec::{Spec, REAL, REAL_WITHOUT_OFED};
use crate::vm::Boot;
use anyhow::{bail, ensure, Context, Result};
use check::command::run;
use std::io::{self, IsTerminal};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs, thread};
use xshell::{cmd, Shell};

const DEFAULT_SECONDS: usize = 4 * 3600;

/// Runs `command`, or else a shell, and returns its exit status. With `share`, the guest gets the
/// directory that `enter` has mounted at `/share`.
pub fn open(backend: &str, iommu: &str, share: bool, command: &str) -> Result<u8> {
    let (spec, machine, seconds) = (host_for(backend)?, machine_for(iommu)?, time_limit()?);
    let command = match (command, io::stdin().is_terminal()) {
        ("", true) => None,
        ("", false) => Some(io::read_to_string(io::stdin())?),
        _ => Some(command.to_owned()),
    };
    let host = machine.build(&spec)?;

    let dir = Shell::new()?.create_temp_dir()?;
    let status_file = dir.path().join("status");
    let mut guest = machine.guest(&host, Vec::new())?;
    guest.name = format!("{}/shell", spec.name());
    guest.seconds = seconds;
    let errors = command.as_ref().map_or("null", |_| "file:/dev/stderr");
    let ports = format!("-serial {errors} -serial file:{}", status_file.display());
    guest
        .qemu_arguments
        .extend(ports.split(' ').map(Into::into));
    if share {
        let options = "local,path=/share,mount_tag=share,security_model=none,multidevs=remap";
        guest
            .qemu_arguments
            .extend(["-virtfs", options].map(Into::into));
        guest.arguments += " RIG_SHARE=yes";
    }
    if command.is_none() {
        guest.arguments += &terminal_settings()?;
    }
    let mut boot = Boot::prepare(guest, |archive| {
        let parts = [Part::Perftest, Part::Tools];
        machine.initramfs(&host, &parts, archive, |sh| {
            add_files(sh, command.as_deref())
        })
    })?;

    let backend = spec.backend();
    eprintln!(
        "Booting Linux {} with the {backend} backend",
        host.kernel.release
    );
    let ending = match command {
        Some(_) => relay(&mut boot.qemu),
        None => boot.qemu.status(),
    };
    let status = fs::read_to_string(status_file).unwrap_or_default();
    let status = status.trim().parse().ok();
    status.with_context(|| boot.why_it_ended(ending))
}

/// Installs Debian's `packages` in the chroot, which the guest's system is. A list may have commas.
pub fn add_packages(packages: &str) -> Result<()> {
    let packages = packages.to_lowercase().replace(',', " ");
    for name in packages.split_whitespace() {
        // apt would take other words for options, patterns or requests to remove.
        let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && !name.ends_with('-')
            && name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
        ensure!(
            is_name,
            "PACKAGES has {name:?}, which is no name of a Debian package"
        );
        provision::install(name).with_context(|| format!("cannot install {name} from PACKAGES"))?;
    }
    Ok(())
}

/// A variable's value, whatever its letter case and its hyphens.
fn plain(value: &str) -> String {
    value.trim().to_lowercase().replace(['-', '_'], "")
}

fn host_for(backend: &str) -> Result<Spec> {
    match &*plain(backend) {
        "" | "auto" | "peermemory" => Ok(REAL),
        "dmabuf" => Ok(REAL_WITHOUT_OFED),
        _ => bail!("BACKEND is {backend:?}; use peer-memory or dma-buf"),
    }
}

fn machine_for(iommu: &str) -> Result<Machine> {
    match &*plain(iommu) {
        "" | "passthrough" | "pt" => Ok(APPLICATIONS),
        "translating" => Ok(TRANSLATED_APPLICATIONS),
        _ => bail!("IOMMU is {iommu:?}; use passthrough or translating"),
    }
}

fn time_limit() -> Result<usize> {
    let Ok(text) = env::var("RIG_SHELL_SECONDS") else {
        return Ok(DEFAULT_SECONDS);
    };
    let seconds = text.trim().parse().ok().filter(|seconds| *seconds > 0);
    seconds.with_context(|| format!("RIG_SHELL_SECONDS is {text:?}; give a number above 0"))
}

/// For the kernel's command line. A serial port has no size of its own.
fn terminal_settings() -> Result<String> {
    let size = Command::new("stty")
        .arg("size")
        .stdin(Stdio::inherit())
        .output()?;
    let size = String::from_utf8(size.stdout)?;
    let (rows, columns) = size.trim().split_once(' ').context("stty gave no size")?;
    let term = env::var("TERM").unwrap_or("vt100".into());
    Ok(format!(
        " RIG_ROWS={rows} RIG_COLUMNS={columns} TERM={term}"
    ))
}

/// With `cuda.h` and `libcuda.so`, a program can also be compiled in the guest.
fn add_files(sh: &Shell, command: Option<&str>) -> Result<()> {
    sh.copy_file("/src/tests/guest/shell", ".")?;
    sh.copy_file(provision::cuda_include()?.join("cuda.h"), "usr/include")?;
    let libraries = Arch::X86_64.libraries();
    run(cmd!(sh, "ln -s libcuda.so.1 {libraries}/libcuda.so"))?;
    Ok(command.map_or(Ok(()), |command| sh.write_file("command", command))?)
}

/// QEMU gets pipes of its own, as it reopens one stream and makes the other non-blocking.
fn relay(qemu: &mut Command) -> io::Result<ExitStatus> {
    let qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = qemu.stderr(Stdio::piped()).spawn()?;
    let (out, errors) = (child.stdout.take(), child.stderr.take());
    thread::scope(|scope| {
        scope.spawn(|| out.map(|mut out| io::copy(&mut out, &mut io::stdout())));
        scope.spawn(|| errors.map(|mut errors| io::copy(&mut errors, &mut io::stderr())));
        child.wait()
    })
}
