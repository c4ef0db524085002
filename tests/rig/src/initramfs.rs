// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's whole file system.

use crate::arch::Arch;
use crate::groups::Part;
use crate::host::Host;
use crate::programs::Programs;
use crate::provision;
use crate::spec::Driver;
use crate::tools;
use crate::variant::Variant;
use anyhow::{Context, Result};
use check::command::{attempt, run};
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

/// The programs and libraries that a guest has.
#[derive(Clone, Copy, PartialEq)]
pub enum Userland {
    /// Only those of the initramfs.
    Minimal,
    /// Also all of the rig's chroot, over 9p.
    Debian,
}

/// Writes `archive`. `finish` gets a shell in its root, to add what the guest is to run.
pub fn build(
    host: &Host,
    userland: Userland,
    parts: &[Part],
    archive: &Path,
    finish: impl FnOnce(&Shell) -> Result<()>,
) -> Result<()> {
    let (sh, arch) = (Shell::new()?, host.spec.arch());
    let stage = sh.create_temp_dir()?;
    sh.change_dir(stage.path());
    run(cmd!(
        sh,
        "mkdir -p dev etc/modprobe.d proc sys usr/bin usr/lib usr/lib64"
    ))?;
    run(cmd!(sh, "ln -s usr/bin usr/lib usr/lib64 ."))?;
    run(cmd!(sh, "ln -s usr/bin sbin"))?;
    sh.copy_file("/src/tests/guest/init", "init")?;
    sh.copy_file("/src/tests/guest/mount-debian", ".")?;
    if parts.contains(&Part::Tools) {
        let installed = tools::installed(arch)?;
        run(cmd!(sh, "cp -a {installed}/. ."))?;
        // The rules are not in force until a scenario puts them there.
        run(cmd!(
            sh,
            "cp -R usr/share/rs-peermem/loader/modprobe.d rules"
        ))?;
        sh.copy_file(provision::debian_rules()?, "rules/nvidia.conf")?;
    } else if host.spec.variant == Variant::NoOfed {
        sh.copy_file(tools::preload(arch)?, sh.create_dir("usr/lib/rs-peermem")?)?;
    }
    add_programs(&sh, &Programs::get(arch, parts)?)?;
    add_modules(&sh, host, userland)?;
    finish(&sh)?;

    pack(&sh, archive)
}

/// Of the shell's directory.
pub fn pack(sh: &Shell, archive: &Path) -> Result<()> {
    let files = run(cmd!(sh, "find ."))?;
    run(cmd!(sh, "cpio --create --format=newc -O {archive}").stdin(files)).map(drop)
}

fn add_programs(sh: &Shell, programs: &Programs) -> Result<()> {
    let (arch, root) = (programs.arch, programs.arch.root()?);
    let tools = ["busybox", "kmod"].into_iter();
    let tools = tools.chain(programs.provider.iter().flat_map(|_| ["ip", "rdma"]));
    let mut executables: Vec<_> = tools.map(|tool| root.join("usr/bin").join(tool)).collect();
    executables.extend(programs.others.iter().chain([&programs.guest]).cloned());
    for executable in &executables {
        sh.copy_file(executable, "usr/bin")?;
    }
    for name in ["depmod", "lsmod", "modinfo", "modprobe", "rmmod"] {
        run(cmd!(sh, "ln -s kmod usr/bin/{name}"))?;
    }
    for name in ["sed", "sh", "tail", "tr"] {
        run(cmd!(sh, "ln -s busybox usr/bin/{name}"))?;
    }

    for library in &programs.libraries {
        sh.copy_file(library, sh.create_dir(arch.libraries())?)?;
        executables.push(library.clone());
    }

    // libibverbs opens the provider by itself.
    if let Some(provider) = &programs.provider {
        run(cmd!(sh, "cp --parents /etc/libibverbs.d/rxe.driver ."))?;
        let dir = sh.create_dir(Path::new(&arch.libraries()).join("libibverbs"))?;
        sh.copy_file(provider, dir.join("librxe-rdmav34.so"))?;
        executables.push(provider.clone());
    }
    add_libraries(sh, arch, executables, &programs.libcuda_dir)
}

/// Copies all that `files` need into the shell's directory, from `extra` or else from Debian.
pub fn add_libraries(sh: &Shell, arch: Arch, mut files: Vec<PathBuf>, extra: &Path) -> Result<()> {
    let (root, ours) = (arch.root()?, sh.create_dir(arch.libraries())?);
    let places = [extra.to_owned(), root.join(arch.libraries())];
    while !files.is_empty() {
        let batch = std::mem::take(&mut files);
        let headers = run(cmd!(sh, "readelf --wide --dynamic --segments {batch...}"))?;
        for line in headers.lines().filter_map(|line| line.strip_suffix(']')) {
            let to = match line.split_once(": ") {
                Some((key, name)) if key.ends_with("Shared library") => ours.join(&name[1..]),
                Some((key, path)) if key.ends_with("interpreter") => {
                    sh.current_dir().join(&path[1..])
                }
                _ => continue,
            };
            if !to.exists() {
                let name = rs_peermem_host::file_name(&to);
                let from = places
                    .iter()
                    .map(|place| place.join(&name))
                    .find(|it| it.exists());
                sh.create_dir(to.with_file_name(""))?;
                sh.copy_file(from.with_context(|| format!("no {name}"))?, &to)?;
                files.push(to);
            }
        }
    }
    Ok(())
}

fn add_modules(sh: &Shell, host: &Host, userland: Userland) -> Result<()> {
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
    let nic = host.kernel.rxe.iter().flat_map(|_| ["dummy", "rdma_rxe"]);
    let file_systems = match userland {
        Userland::Minimal => &[][..],
        Userland::Debian => &["virtio_pci", "9pnet_virtio", "9p", "overlay", "veth"],
    };
    let needs = run(cmd!(
        sh,
        "modprobe -S {release} --show-depends -a ib_uverbs {nic...} {file_systems...}"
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
    let (driver, package) = (host.spec.driver, host.spec.gpu_module());
    sh.copy_file(&host.doubles.gpu, updates.join(format!("{package}.ko")))?;
    let has_core = host.spec.variant != Variant::NoOfed;
    if has_core {
        sh.copy_file(host.doubles.core(), &updates)?;
    }
    if has_core && host.spec.real_driver {
        sh.copy_file(host.doubles.bench(), &updates)?;
    }
    if has_core && driver == Driver::Open && host.spec.variant != Variant::Tegra {
        sh.copy_file(
            &host.doubles.control,
            updates.join(format!("{package}-peermem.ko")),
        )?;
    }
    for module in host.doubles.others().chain([host.module()]) {
        sh.copy_file(module, &updates)?;
    }
    run(cmd!(sh, "depmod --basedir . {release}")).map(drop)
}
