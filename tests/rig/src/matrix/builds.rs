// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The builds that CI has no time for.

use super::system::System;
use super::Cell;
use crate::arch::Arch;
use crate::cache::cached;
use crate::host::Scratch;
use crate::machine::USUAL;
use crate::provision::{self, NvidiaSource};
use crate::spec::STOCK;
use crate::tools::{self, Tools};
use anyhow::{ensure, Context, Result};
use check::command::{expect_all, jobs, run, step};
use rs_peermem_host::module_file::ModuleFile;
use std::path::Path;
use xshell::{cmd, Shell};

pub fn cells() -> Vec<Cell> {
    vec![
        Cell::new(
            "nvidias_real_driver_is_built_against",
            "NVIDIA's real `nvidia.ko`",
            real_driver,
        ),
        Cell::new("rpmlint_finds_no_error", "The RPMs", rpms),
        Cell::new(
            "the_modules_package_needs_no_compiler",
            "A package of the built module",
            module_package,
        ),
    ]
}

fn module_package() -> Result<String> {
    let (sh, host) = (Shell::new()?, Scratch::new(&STOCK)?);
    let (kernel, release, dist) = (
        &host.kernel,
        &host.kernel.release,
        host.checkout.join("dist"),
    );
    let mut modules = Vec::new();
    for backend in [
        "BACKEND=dma-buf",
        "BACKEND=peer-memory",
        "BACKEND=peer-memory",
    ] {
        host.make(&[backend])?;
        host.make(&["deb-module"])?;
        let new = sh
            .read_dir(&dist)?
            .into_iter()
            .find(|it| !modules.contains(it));
        modules.push(new.context("a package has replaced another's file")?);
    }
    let module = &modules[2];
    provision::install("lintian")?;
    run(cmd!(sh, "lintian --fail-on error {module}"))?;
    let mut tools = tools::debs()?;
    tools.retain(|deb| !deb.to_string_lossy().contains("dkms"));

    // The driver and OFED are prebuilt too.
    let system = System::new("trixie")?;
    system.apt(&format!("install linux-image-{release}"))?;
    let updates = sh.create_dir(system.path(&format!("usr/lib/modules/{release}/updates")))?;
    sh.copy_file(&host.doubles.gpu, &updates)?;
    sh.copy_file(host.doubles.core(), &updates)?;
    sh.copy_file(&host.doubles.control, &updates)?;
    system.add_hardware(kernel, &host.doubles)?;
    let install = |deb: &Path| {
        let name = deb.file_name().unwrap_or_default().to_string_lossy();
        sh.copy_file(deb, system.path("root"))?;
        system.apt(&format!("install /root/{name}"))
    };
    install(&tools[0])?;
    expect_all(&install(&modules[0])?, &["-dma-buf-open-550."])?;
    expect_all(
        &install(&modules[1])?,
        &["-peer-memory-open-550.", "-ofed-", "1 to remove"],
    )?;
    expect_all(&install(module)?, &["1 upgraded"])?;
    ensure!(system
        .run("for it in cc gcc rustc dkms; do command -v $it || true; done")?
        .is_empty());
    system.boot("module package", kernel, "peer-memory", "")?;
    system.apt("purge rs-peermem")?;
    // dpkg keeps the record of a package that another has displaced, until that is purged too.
    system.apt("purge 'rs-peermem-modules-*-dma-buf-*'")?;
    system.expect_no_file_of_ours()?;
    system.boot("module package purged", kernel, "nvidia-peermem", "")?;
    Ok("Ran perftest | Debian 13, with no compiler".into())
}

/// The source RPM is rebuilt with no registry at hand, and with the `_libexecdir` of SLES 15.
fn rpms() -> Result<String> {
    let sh = Shell::new()?;
    provision::install("rpm rpmlint")?;
    let tools = Tools::new(Arch::X86_64)?;
    sh.copy_file(USUAL.build(&STOCK)?.module(), tools.checkout())?;
    step("  make rpm rpm-module", || {
        tools.make(&["rpm", "rpm-module"])
    })?;

    let rpms = sh.read_dir(tools.checkout().join("dist"))?;
    let source = rpms
        .iter()
        .find(|it| it.to_string_lossy().ends_with(".src.rpm"))
        .context("no source RPM")?;
    let listing = run(cmd!(
        sh,
        "sh -c 'rpm2cpio $0 | cpio -i --to-stdout \"*.tar.gz\" | tar -tz' {source}"
    ))?;
    expect_all(
        &listing,
        &["/vendor/object/Cargo.toml", "/.cargo/config.toml"],
    )?;
    ensure!(rpms.len() == 4, "{rpms:?}");
    let top = sh.create_temp_dir()?;
    let top_dir = format!("_topdir {}", top.path().display());
    let rebuild = cmd!(
        sh,
        "rpmbuild --nodeps --define {top_dir} --define '_libexecdir /usr/lib' --rebuild {source}"
    );
    step("  rpmbuild --rebuild", || {
        run(rebuild
            .env("CARGO_HOME", top.path())
            .env("CARGO_NET_OFFLINE", "true")
            .env_remove("CARGO_TARGET_DIR"))
    })?;
    let rebuilt = sh.read_dir(top.path().join("RPMS/x86_64"))?;
    let listing = run(cmd!(sh, "rpm --query --package --list {rebuilt...}"))?;
    expect_all(
        &listing,
        &["/usr/libexec/rs-peermem/setup", "x86_64-dma-buf.o_shipped"],
    )?;

    let said = run(cmd!(
        sh,
        "rpmlint --rpmlintrc /src/packaging/rpm/rpmlintrc {rpms...}"
    ))?;
    expect_all(&said, &[" 0 errors"])?;
    Ok("Only compiled | Debian's rpmbuild and rpmlint".into())
}

/// That driver does not load without a GPU, so nothing is booted.
fn real_driver() -> Result<String> {
    let (host, source) = (Scratch::new(&STOCK)?, NvidiaSource::fetch()?.dir);
    let release = &host.kernel.release;
    let dir = cached(
        &format!("nvidia-{release}"),
        "Building NVIDIA's open driver",
        |sh| {
            run(cmd!(sh, "cp -a {source}/. ."))?;
            // Linux 6.12's stable releases have given this function a fourth argument.
            let header = sh.read_file(host.kernel.modules().join("source/include/linux/pci.h"))?;
            if header.contains("exclude_bars") {
                run(cmd!(
                    sh,
                    "sed -i 's/\\(pci_resize_resource(.*\\));/\\1, 0);/' nvidia/nv-pci.c"
                ))?;
            }
            let others =
                "NV_EXCLUDE_KERNEL_MODULES=nvidia-drm nvidia-modeset nvidia-peermem nvidia-uvm";
            let jobs = jobs();
            run(cmd!(
                sh,
                "make {jobs} modules KERNEL_UNAME={release} {others}
                 CONFIG_DEBUG_INFO_BTF_MODULES="
            ))?;
            run(cmd!(sh, "strip -g nvidia.ko"))?;
            run(cmd!(sh, "xz -1 nvidia.ko")).map(drop)
        },
    )?;

    let sh = Shell::new()?;
    sh.copy_file(dir.join("nvidia.ko.xz"), host.gpu_module_file())?;
    let symvers = sh.read_file(dir.join("Module.symvers"))?;
    for backend in ["BACKEND=peer-memory", "BACKEND=dma-buf"] {
        expect_all(&host.make(&[backend])?, &["each agrees with its provider"])?;
        let module = ModuleFile::read(&rs_peermem_host::Host::new("/"), &host.module())?;
        let mut imports = module
            .versions
            .iter()
            .filter(|(name, _)| rs_peermem_host::gpu_driver::is_nv_p2p(name));
        ensure!(imports.clone().count() >= 4);
        ensure!(imports.all(|(name, crc)| symvers.contains(&format!("{crc:#010x}\t{name}\t"))));
    }
    Ok(format!(
        "Only compiled | The open {}, both backends",
        host.nvidia.version
    ))
}
