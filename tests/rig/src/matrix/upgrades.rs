// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Systems on which rs_peermem is installed once, and all else then changes.

use super::providers::{self, OFED};
use super::system::System;
use super::{platforms, toolchains, Cell};
use crate::arch::Arch;
use crate::cache::cached;
use crate::host::Scratch;
use crate::kernel::Kernel;
use crate::mirror;
use crate::provision;
use crate::spec::{Driver, Spec, STOCK_WITHOUT_OFED};
use crate::tools::{self, Tools};
use crate::variant::Variant;
use anyhow::{ensure, Result};
use check::command::{expect_all, run, step};
use xshell::{cmd, Shell};

const BUILDING: &str = "rs_peermem: building";
const TOOLCHAIN: &str = "bindgen cargo gcc libc6-dev make rust-src rustc";

pub fn cells() -> Vec<Cell> {
    vec![
        Cell::new(
            "an_admins_year",
            "Upgrades of the kernel, the driver and OFED",
            an_admins_year,
        ),
        Cell::new(
            "a_clone_installs_with_dkms_2.8",
            "`make install`, with a compiler in `/opt`",
            from_a_clone,
        ),
        Cell::new(
            "debian_12_needs_only_its_own_packages",
            "`make deb` on Debian 12",
            debian_12,
        ),
    ]
}

fn an_admins_year() -> Result<String> {
    let (old, new) = (&Kernel::install("6.12")?, &Kernel::install("7.3")?);
    let ours: Vec<String> = tools::debs()?
        .iter()
        .map(|it| it.display().to_string())
        .collect();
    let open = providers::gpu_driver(&[old, new], Driver::Open, Variant::Debian)?;
    let newer = providers::gpu_driver(&[old, new], Driver::Open, Variant::Driver580)?;
    let closed = providers::gpu_driver(&[new], Driver::Proprietary, Variant::Debian)?;
    let ofed = providers::ofed(&[old, new])?;

    let system = System::new("trixie")?;
    let add_hardware = |kernel: &Kernel| {
        system.add_hardware(
            kernel,
            &providers::doubles(kernel, Driver::Open, Variant::Debian)?,
        )
    };
    system.apt(&format!("install {} {open}", old.packages()?))?;
    add_hardware(old)?;
    let play = |name: &str, apt: &str, kernel: &Kernel, backend: &str| {
        println!("Step: {name}");
        let release = &kernel.release;
        let said = system.apt(apt)? + &system.make_log(release)?;
        expect_all(
            &said,
            &[&format!(
                "{BUILDING} the {backend} backend for kernel {release}"
            )],
        )?;
        let builds = said
            .matches(&format!("backend for kernel {release}"))
            .count();
        ensure!(builds == 1, "it built more than once:\n{said}");
        add_hardware(kernel)?;
        system.boot(name, kernel, backend, "")
    };

    play(
        "install before OFED",
        &format!("install {}", ours.join(" ")),
        old,
        "dma-buf",
    )?;
    play("add OFED", &format!("install {ofed}"), old, "peer-memory")?;
    play(
        "upgrade the kernel",
        &format!("install {}", new.packages()?),
        new,
        "peer-memory",
    )?;

    // Of the two kernels, only the older has CRCs.
    let script = format!(
        "modprobe --dump-modversions $(modinfo -k {} -n rs_peermem) | grep p2p",
        old.release
    );
    let before = system.run(&script)?;
    play(
        "upgrade the driver",
        &format!("install {newer}"),
        old,
        "peer-memory",
    )?;
    ensure!(system.run(&script)? != before, "the CRCs have not changed");
    let said = system.apt(&format!(
        "purge ~n^linux-.*{}",
        old.release.replace('+', ".")
    ))?;
    ensure!(!said.contains(BUILDING), "{said}");
    play(
        "switch to the proprietary driver",
        &format!("install {closed}"),
        new,
        "peer-memory",
    )?;

    println!("Step: remove OFED");
    let said = system.apt(&format!("remove {OFED}"))?;
    expect_all(
        &said,
        &[
            "no backend",
            "install the open GPU driver",
            "would not load, and is removed",
        ],
    )?;
    system.boot("remove OFED", new, "none", "dma-buf is GPL-only")?;

    println!("Step: purge");
    system.apt("purge rs-peermem rs-peermem-dkms")?;
    system.expect_no_file_of_ours()?;
    system.boot("purge", new, "none", "No entries")?;
    Ok("Ran perftest after each | Debian 13, DKMS 3.2".into())
}

fn from_a_clone() -> Result<String> {
    let dkms = cached("dkms-2.8", "Fetching Debian 11's DKMS", |sh| {
        provision::add_suite(sh, "bullseye")?;
        provision::apt(cmd!(sh, "apt-get download dkms/bullseye")).map(drop)
    })?;
    let (kernel, system) = (Kernel::install("6.12")?, System::new("trixie")?);
    system.apt(&format!(
        "install {} {TOOLCHAIN} {}/*.deb",
        kernel.packages()?,
        dkms.display()
    ))?;
    ensure!(system.run("dpkg-query -W dkms")?.contains("2.8."));
    // It is older than kernels that unpack modules themselves, and know only this checksum.
    system.run("echo 'export XZ_OPT=--check=crc32' >>/etc/dkms/framework.conf")?;
    let driver = providers::gpu_driver(&[&kernel], Driver::Open, Variant::Debian)?;
    system.apt(&format!(
        "install {driver} {}",
        providers::ofed(&[&kernel])?
    ))?;

    let (sh, tools) = (Shell::new()?, Tools::new(Arch::X86_64)?);
    let (checkout, clone) = (tools.checkout(), system.path("root/clone"));
    let install = |verb| {
        run(cmd!(sh, "cp -a {checkout} {clone}"))?;
        let script = format!("make -C /root/clone {verb}; rm -r /root/clone");
        step(&format!("  make {verb}"), || system.run(&script))
    };
    system.run("echo RUSTC=/no/rustc >/etc/rs-peermem.conf")?;
    expect_all(&install("install")?, &["not built", "cannot run rustc"])?;
    check_hooks(&system, &kernel, "/usr/local")?;

    system.run("rm /etc/rs-peermem.conf")?;
    system.apt(&format!("remove {OFED}"))?;
    let said = step("  sync", || {
        system.run("/usr/local/libexec/rs-peermem/setup sync")
    })?;
    expect_all(
        &said,
        &["building the dma-buf backend", "installed for kernel"],
    )?;

    // The system's own compiler is gone, so only the one in the settings can have built it.
    let (from, to) = (toolchains::newest_rust()?, "/opt/rustup/toolchains/stable");
    system.apt("purge rustc rust-src")?;
    system.run(&format!(
        "mkdir -p {to}; cp -a {}/. {to}; echo RUSTC={to}/bin/rustc >/etc/rs-peermem.conf",
        from.display()
    ))?;
    let said = system.apt(&format!("install {}", providers::ofed(&[&kernel])?))?
        + &step("  sync", || {
            system.run("/usr/local/libexec/rs-peermem/setup sync")
        })?;
    expect_all(
        &said,
        &["building the peer-memory backend", "installed for kernel"],
    )?;
    let doubles = providers::doubles(&kernel, Driver::Open, Variant::Debian)?;
    system.add_hardware(&kernel, &doubles)?;
    system.boot("a compiler in opt", &kernel, "peer-memory", "")?;

    system.run("rm /etc/rs-peermem.conf")?;
    install("uninstall")?;
    system.expect_no_file_of_ours()?;
    Ok("Ran perftest | Debian 13, DKMS 2.8".into())
}

/// With DKMS 3.0, Rust from `rustc-web`, and bindgen 0.60.
fn debian_12() -> Result<String> {
    static SPEC: Spec = Spec {
        series: "6.1",
        ..STOCK_WITHOUT_OFED
    };
    let (host, system) = (Scratch::new(&SPEC)?, System::new("bookworm")?);
    let (kernel, release) = (&host.kernel, &host.kernel.release);
    let driver = providers::gpu_driver(&[kernel], Driver::Open, Variant::Debian)?;
    system.apt(&format!(
        "install {} bindgen build-essential cargo-web debhelper libclang1 rust-web-src {driver}",
        kernel.packages()?
    ))?;

    mirror::checkout(&system.path("root/clone"))?;
    let cargo = "CARGO_HOME=/cache/home/.cargo CARGO_TARGET_DIR=/cache/target-bookworm";
    let script =
        format!("{cargo} make -C /root/clone deb; mv /root/clone/dist /opt; rm -r /root/clone");
    step("  make deb", || system.run(&script))?;
    expect_all(
        &system.apt("install /opt/dist/*.deb")?,
        &["installed for kernel"],
    )?;

    let module = system.run(&format!("modinfo -k {release} -n rs_peermem"))?;
    Shell::new()?.copy_file(system.path(module.trim()), host.module())?;
    platforms::boot(&host, "exports")?;

    system.run("echo RUSTC=/no/rustc >/etc/rs-peermem.conf")?;
    let said = system.apt(&format!("install {}", providers::ofed(&[kernel])?))?;
    expect_all(&said, &["cannot run rustc", "will still load, and is kept"])?;
    check_hooks(&system, kernel, "/usr")?;
    system.apt("remove rs-peermem rs-peermem-dkms")?;
    system.run(&format!("/etc/kernel/postinst.d/rs-peermem {release}"))?;
    ensure!(system.module_name(release)? == "none");
    system.apt("purge rs-peermem rs-peermem-dkms")?;
    system.expect_no_file_of_ours()?;
    Ok("Ran dma-buf | DKMS 3.0, `rustc-web`".into())
}

/// A kernel's hooks never fail. They build the module after its providers, if they safely can.
fn check_hooks(system: &System, kernel: &Kernel, prefix: &str) -> Result<()> {
    let release = &kernel.release;
    let hooks = |settings: &str| {
        system.run(&format!("echo '{settings}' >/etc/rs-peermem.conf"))?;
        let script = format!(
            "run-parts --exit-on-error --arg={release} --arg=/boot/vmlinuz-{release} \
             /etc/kernel/postinst.d"
        );
        step(&format!("  The kernel's hooks, with {settings}"), || {
            system.run(&script)
        })
    };
    system.run("install -D -o 1000 /usr/bin/rustc /home/user/bin/rustc")?;
    expect_all(
        &hooks("RUSTC=/home/user/bin/rustc")?,
        &["another user could change the compiler"],
    )?;
    expect_all(
        &hooks("BACKEND=both")?,
        &["line 1", "auto, peer-memory, dma-buf"],
    )?;

    // As on a new kernel, where one run of the hooks has all three to build.
    system.run(&format!(
        "{prefix}/libexec/rs-peermem/setup remove; for provider in /usr/src/mlnx-* \
         /usr/src/nvidia-*; do name=${{provider##*/}}; dkms unbuild -m ${{name%-*}} -v \
         ${{name##*-}} -k {release}; done"
    ))?;
    ensure!(system.module_name(release)? == "none");
    let said = hooks("# nothing")?;
    ensure!(said.matches(BUILDING).count() == 1, "{said}");
    ensure!(system.module_name(release)? == "nvidia_peermem");
    ensure!(!hooks("# nothing again")?.contains(BUILDING));
    expect_all(
        &hooks("RUNTIME=kernel-crate")?,
        &["no Rust support", "will still load, and is kept"],
    )?;
    ensure!(system.module_name(release)? == "nvidia_peermem");
    Ok(())
}
