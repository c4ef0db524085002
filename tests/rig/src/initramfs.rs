// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's whole file system.

use crate::doubles::Programs;
use crate::host::{Driver, Host};
use crate::provision;
use crate::task::{attempt, run};
use crate::variant::Variant;
use anyhow::Result;
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

const STAGE: &str = "/tmp/initramfs";
const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";
const TOOLS: [&str; 4] = [
    "/usr/bin/busybox",
    "/usr/bin/kmod",
    "/usr/bin/ip",
    "/usr/bin/rdma",
];

/// Writes `archive`, in which `/scenarios` lists what to run.
pub fn build(host: &Host, programs: &Programs, scenarios: &[String], archive: &Path) -> Result<()> {
    let sh = Shell::new()?;
    sh.remove_path(STAGE)?;
    sh.change_dir(sh.create_dir(STAGE)?);
    run(cmd!(sh, "mkdir -p dev proc sys usr/bin usr/lib usr/lib64"))?;
    run(cmd!(sh, "ln -s usr/bin usr/lib usr/lib64 ."))?;
    run(cmd!(sh, "ln -s usr/bin sbin"))?;
    sh.copy_file("/src/tests/guest/init", "init")?;
    sh.write_file("scenarios", scenarios.join("\n"))?;
    // The rules are not in force until a scenario puts them there.
    programs.make(&[
        "install",
        "PARTS=tools",
        "PREFIX=/usr",
        &format!("DESTDIR={STAGE}"),
    ])?;
    sh.create_dir("etc/modprobe.d")?;
    run(cmd!(sh, "mv usr/lib/modprobe.d rules"))?;
    sh.copy_file(provision::debian_rules()?, "rules/nvidia.conf")?;
    add_programs(&sh, programs)?;
    add_modules(&sh, host)?;

    pack(&sh, archive)
}

/// Of the shell's directory.
pub fn pack(sh: &Shell, archive: &Path) -> Result<()> {
    let files = run(cmd!(sh, "find ."))?;
    run(cmd!(sh, "cpio --create --format=newc -O {archive}").stdin(files)).map(drop)
}

fn add_programs(sh: &Shell, programs: &Programs) -> Result<()> {
    let mut executables = TOOLS.map(PathBuf::from).to_vec();
    executables.extend(programs.others.iter().chain([&programs.guest]).cloned());
    for executable in &executables {
        sh.copy_file(executable, "usr/bin")?;
    }
    for name in ["depmod", "lsmod", "modinfo", "modprobe", "rmmod"] {
        run(cmd!(sh, "ln -s kmod usr/bin/{name}"))?;
    }
    run(cmd!(sh, "ln -s busybox usr/bin/sh"))?;

    // libibverbs opens the provider by itself.
    let mut providers = sh.read_dir(Path::new(LIBRARIES).join("libibverbs"))?;
    providers.retain(|path| path.to_string_lossy().contains("librxe"));
    run(cmd!(sh, "cp -L --parents /etc/libibverbs.d/rxe.driver")
        .args(&providers)
        .arg("."))?;
    for provider in &providers {
        sh.copy_file(&programs.provider, provider.strip_prefix("/")?)?;
    }

    let ldd = cmd!(sh, "ldd {executables...} {providers...}");
    let needs = run(ldd.env("LD_LIBRARY_PATH", &programs.libcuda_dir))?;
    let libraries = needs
        .split_whitespace()
        .filter(|word| word.starts_with('/') && !word.ends_with(':'));
    for library in libraries.collect::<std::collections::BTreeSet<_>>() {
        let dir = if library.contains("/lib64/") {
            "/usr/lib64"
        } else {
            LIBRARIES
        };
        sh.copy_file(library, sh.create_dir(dir.trim_start_matches('/'))?)?;
    }
    Ok(())
}

fn add_modules(sh: &Shell, host: &Host) -> Result<()> {
    let release = &host.kernel.release;
    let modules = sh.create_dir(format!("lib/modules/{release}"))?;
    for index in [
        "modules.order",
        "modules.builtin",
        "modules.builtin.modinfo",
    ] {
        sh.copy_file(host.kernel.modules().join(index), &modules)?;
    }

    // The stock rdma_rxe is there for what it depends on. The one in updates/ takes its place.
    let stock = sh.create_dir(modules.join("kernel"))?;
    let needs = run(cmd!(
        sh,
        "modprobe -S {release} --show-depends -a dummy ib_uverbs rdma_rxe"
    ))?;
    // Older kernels' soft-RoCE asks for this by name; newer ones do not have it.
    let (_, crc) = attempt(cmd!(
        sh,
        "modprobe -S {release} --show-depends crc32_generic"
    ))?;
    for line in (needs + &crc)
        .lines()
        .filter_map(|line| line.strip_prefix("insmod "))
    {
        sh.copy_file(line.split(' ').next().unwrap_or(line), &stock)?;
    }
    let mut compressed = sh.read_dir(&stock)?;
    compressed.retain(|path| path.extension().is_some_and(|suffix| suffix == "xz"));
    for module in compressed {
        run(cmd!(sh, "xz --decompress {module}"))?;
    }

    let updates = sh.create_dir(modules.join("updates/dkms"))?;
    let (driver, package) = (host.spec.driver, host.spec.driver.package());
    sh.copy_file(&host.doubles.gpu, updates.join(format!("{package}.ko")))?;
    let has_core = host.spec.variant != Variant::NoOfed;
    if has_core {
        sh.copy_file(host.doubles.core(), &updates)?;
    }
    if has_core && driver == Driver::Open {
        sh.copy_file(
            host.doubles.control(),
            updates.join(format!("{package}-peermem.ko")),
        )?;
    }
    for module in host.doubles.others().chain([host.module()]) {
        sh.copy_file(module, &updates)?;
    }
    run(cmd!(sh, "depmod --basedir . {release}")).map(drop)
}
