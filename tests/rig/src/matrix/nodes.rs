// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The release, installed on systems that have no Rust.

use super::providers::{self, OFED};
use super::system::System;
use super::{release, Cell};
use crate::kernel::Kernel;
use crate::spec::Driver;
use crate::variant::Variant;
use anyhow::{ensure, Context, Result};
use check::command::{expect_all, step};

const BUILDING: &str = "rs_peermem: building";
const PREBUILT: &str = "the Rust object is prebuilt";

pub fn cells() -> Vec<Cell> {
    let debians = [
        ("11", "bullseye", "5.10"),
        ("12", "bookworm", "6.1"),
        ("13", "trixie", "6.12"),
    ];
    let mut cells = Vec::from(debians.map(|(number, suite, series)| {
        let title = format!("The release on Debian {number}, with no Rust");
        let name = format!("release_on_debian_{number}");
        Cell::new(&name, &title, move || on_debian(suite, series))
    }));
    cells.extend(release::EARLIER.map(|(version, _)| {
        let (name, title) = (
            format!("release_upgrades_{version}"),
            format!("An upgrade from {version}"),
        );
        Cell::new(&name, &title, move || upgrade(version))
    }));
    cells
}

/// With a kernel, DKMS, the GPU driver, OFED and the hardware.
pub fn node(suite: &str, kernel: &Kernel) -> Result<System> {
    let driver = providers::gpu_driver(&[kernel], Driver::Open, Variant::Debian)?;
    let (ofed, system) = (providers::ofed(&[kernel])?, System::new(suite)?);
    system.apt(&format!("install {} {driver} {ofed}", kernel.packages()?))?;
    let doubles = providers::doubles(kernel, Driver::Open, Variant::Debian)?;
    system.add_hardware(kernel, &doubles)?;
    Ok(system)
}

pub fn expect_one_build(said: &str) -> Result<()> {
    ensure!(said.matches(BUILDING).count() == 1, "{said}");
    expect_all(said, &[PREBUILT])
}

fn on_debian(suite: &str, series: &str) -> Result<String> {
    let kernel = Kernel::named(series)?;
    let (system, release) = (node(suite, &kernel)?, &kernel.release);
    let tarball = release::paths("x86_64.tar.gz")?;
    system.run(&format!("tar -C /root -xf {tarball}"))?;
    expect_one_build(&step("  install", || {
        system.run("/root/rs-peermem-*/install")
    })?)?;
    if suite == "bullseye" {
        system.boot("the tarball", &kernel, "peer-memory", "")?;
    }
    system.run("/root/rs-peermem-*/uninstall")?;
    system.expect_no_file_of_ours()?;

    expect_one_build(&system.apt(&format!("install {}", release::paths("_amd64.deb")?))?)?;
    let packages = system.run("dpkg-query --show")?;
    let of_rust = ["rust", "cargo", "bindgen", "clang"];
    ensure!(
        !of_rust.iter().any(|it| packages.contains(it)),
        "{packages}"
    );
    system.boot(
        &format!("the packages on {suite}"),
        &kernel,
        "peer-memory",
        "",
    )?;

    let version = system.run("dpkg-query --show --showformat '${Version}' dkms")?;
    let version = version.split('-').next().unwrap_or_default();
    let autoinstalls = version != "3.0.10";
    check_autoinstall(&system, release, autoinstalls)?;

    // A change of provider, with a module that works in place
    let said = system.apt(&format!("remove {OFED}"))?;
    match suite {
        "bullseye" => expect_all(&said, &["no backend"])?,
        _ => expect_one_build(&said)?,
    }
    system.apt(&format!("install {}", providers::ofed(&[&kernel])?))?;
    // An administrator's umask does not reach the build.
    let timed = "umask 0; /usr/libexec/rs-peermem/setup remove; TIMEFORMAT='%U %S'; \
                 time /usr/libexec/rs-peermem/setup sync";
    let said = system.run(&format!("bash -ec \"{timed}\""))?;
    expect_one_build(&said)?;
    expect_all(&said, &["installed for kernel"])?;
    let times = said.lines().last().context("no times")?.split(' ');
    let seconds: f64 = times.map(str::parse::<f64>).sum::<Result<_, _>>()?;

    system.apt("purge rs-peermem rs-peermem-dkms")?;
    system.expect_no_file_of_ours()?;
    let by = if autoinstalls {
        "`dkms autoinstall`"
    } else {
        "the hook"
    };
    Ok(format!(
        "Ran peer memory | DKMS {version}, built by {by}; `setup sync` took {seconds:.0} s of CPU"
    ))
}

/// DKMS builds the module once, after its providers, or skips it. Neither fails a kernel's hooks.
fn check_autoinstall(system: &System, release: &str, autoinstalls: bool) -> Result<()> {
    let hooks = format!(
        "run-parts --exit-on-error --arg={release} --arg=/boot/vmlinuz-{release} \
         /etc/kernel/postinst.d"
    );
    let unbuild = || {
        system.run(&format!(
            "for it in /usr/src/mlnx-* /usr/src/nvidia-* /usr/src/rs-peermem-*; do \
             it=${{it##*/}}; dkms unbuild -m ${{it%-*}} -v ${{it##*-}} -k {release} || true; done"
        ))?;
        ensure!(system.module_name(release)? == "none");
        Ok(())
    };
    let is_built = || Ok::<_, anyhow::Error>(system.module_name(release)? == "nvidia_peermem");

    unbuild()?;
    let autoinstall = format!("dkms autoinstall -k {release}");
    let mut said = step("  dkms autoinstall", || system.run(&autoinstall))?;
    ensure!(is_built()? == autoinstalls, "{said}");
    said += &system.run(&hooks)?;
    said += &system.make_log(release)?;
    expect_one_build(&said)?;
    ensure!(is_built()?);

    unbuild()?;
    system.run("touch /etc/dkms/no-autoinstall")?;
    expect_all(&system.run(&hooks)?, &["there is /etc/dkms/no-autoinstall"])?;
    system.run("rm /etc/dkms/no-autoinstall")?;
    ensure!(system.module_name(release)? == "none");

    // A kernel that it cannot be built for, and then one that its C does not compile for
    let c_file = "/usr/src/rs-peermem-*/rust/bindings/kernel.c";
    for (spoil, reason, repair) in [
        (
            "echo RUNTIME=kernel-crate >/etc/rs-peermem.conf".into(),
            "no Rust support",
            ": >/etc/rs-peermem.conf".into(),
        ),
        (
            format!("sed -i '1i #error planted' {c_file}"),
            "#error planted",
            format!("sed -i 1d {c_file}"),
        ),
    ] {
        system.run(&spoil)?;
        expect_all(
            &step("  The kernel's hooks", || system.run(&hooks))?,
            &[reason],
        )?;
        ensure!(system.module_name(release)? == "none");
        system.run(&repair)?;
    }
    system.run(&hooks)?;
    ensure!(is_built()?);
    Ok(())
}

fn upgrade(from: &str) -> Result<String> {
    let old = release::earlier(from)?;
    let kernel = Kernel::install("6.12")?;
    let system = node("trixie", &kernel)?;
    let said = system.apt(&format!("install {}/*.deb", old.display()))?;
    expect_all(&said, &["installed for kernel"])?;
    let edit =
        "sed -i 's/^#BACKEND=.*/BACKEND=dma-buf # mine/; s|^#KDIR|KDIR|' /etc/rs-peermem.conf";
    system.run(&format!(
        "{edit}; cp /etc/rs-peermem.conf /root/settings; rs-peermem snapshot /root/old.tar.gz"
    ))?;

    let said = system.apt(&format!("install {}", release::paths("_amd64.deb")?))?;
    expect_one_build(&said)?;
    system.run("cmp /root/settings /etc/rs-peermem.conf")?;
    let facts = system.run("rs-peermem snapshot - --root /root/old.tar.gz | tar -xzO")?;
    expect_all(&facts, &[&format!("\"{from}\""), &kernel.release])?;
    system.apt("autoremove")?;
    let left = system.run(&format!(
        "command -v rustc || true; find /usr/src /var/lib/dkms -path '*{from}*'"
    ))?;
    ensure!(left.is_empty(), "these are left:\n{left}");
    let version = system.run(&format!(
        "modinfo -k {} -F version rs_peermem",
        kernel.release
    ))?;
    ensure!(version.trim() == env!("CARGO_PKG_VERSION"), "{version}");
    system.boot("the upgrade", &kernel, "dma-buf", "")?;
    Ok("Ran perftest | Debian 13, with edited settings".into())
}
