// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Kernels and architectures.

use super::{native, Cell};
use crate::build_checks::expect_refusal;
use crate::cache::{cached, CACHE};
use crate::host::{Host, Scratch};
use crate::kernel;
use crate::machine::USUAL;
use crate::spec::{Spec, NEWEST, STOCK};
use crate::variant::Variant;
use crate::{codegen, provision, scenarios};
use anyhow::{ensure, Result};
use check::command::{jobs, run, step};
use xshell::{cmd, Shell};

const ARM64: Spec = Spec {
    series: "6.12-arm64",
    ..STOCK
};

pub fn cells() -> Vec<Cell> {
    let of = |series| Spec { series, ..STOCK };
    let kernels = [
        ("linux_5.10", "Debian 11's Linux", of("5.10")),
        ("linux_6.1_lts", "Debian 12's Linux", of("6.1")),
        ("linux_6.12_stock", "Debian 13's Linux", STOCK),
        ("linux_6.12_real_time", "The same, real-time", of("6.12-rt")),
        (
            "linux_7.3",
            "Debian 13's backport, with the kernel crate",
            NEWEST,
        ),
        (
            "linux_7.3_freestanding",
            "The same, freestanding",
            of("7.3"),
        ),
        (
            "linux_with_frame_pointers",
            "The kernel of `make stress`, which has no thunks",
            Spec {
                debug: true,
                ..STOCK
            },
        ),
        ("arm64_4k", "arm64, 4 KiB pages, cross-built", ARM64),
        (
            "arm64_16k",
            "arm64, 16 KiB pages, cross-built",
            of("6.12-arm64-16k"),
        ),
        (
            "arm64_64k",
            "arm64, 64 KiB pages, cross-built by clang",
            of("6.12-arm64-64k"),
        ),
        (
            "arm64_jetson",
            "arm64, with a double of Jetson's nv-p2p",
            Spec {
                variant: Variant::Tegra,
                ..ARM64
            },
        ),
    ];
    let cell = |(name, title, spec)| Cell::new(name, title, move || each_backend(spec));
    let mut cells = Vec::from(kernels.map(cell));
    cells.extend([
        Cell::new("arm64_native", "arm64, built natively", || {
            native::build(&ARM64)
        }),
        Cell::new("clang_kcfi", "A kernel with kCFI", kcfi),
    ]);
    cells
}

/// Builds the module and checks its code. Returns its protections, and adds the checksum of a
/// freestanding Rust object to `digests`.
fn build(host: &Scratch, digests: &mut Vec<String>) -> Result<String> {
    let spec = &host.spec;
    let runtime = format!("RUNTIME={}", spec.runtime);
    let title = format!("Building rs_peermem for {}", spec.name());
    step(&title, || host.make(&[&runtime, "KASAN_SANITIZE=n"]))?;
    if spec.runtime == "freestanding" {
        let digest = same_object_as_on_other_kernels(host)?;
        digests.push(format!("`{}`", &digest[..8]));
    }
    codegen::check(host)
}

/// The first cell to build for an architecture and a variant records the object's checksum.
fn same_object_as_on_other_kernels(host: &Host) -> Result<String> {
    let (sh, spec) = (Shell::new()?, &host.spec);
    let object = host.checkout.join("build/rust/portable.o");
    let digest = run(cmd!(sh, "sha256sum {object}"))?[..64].to_owned();
    let (source, arch, variant) = (
        super::source_digest()?,
        spec.arch().name(),
        spec.variant.name(),
    );
    let record = format!("{CACHE}/matrix/objects/{source}-{arch}-{variant}");
    match sh.read_file(&record) {
        Ok(first) => ensure!(
            first == digest,
            "the Rust object is {digest}, and was {first} for another kernel"
        ),
        Err(_) => sh.write_file(record, &digest)?,
    }
    Ok(digest)
}

fn each_backend(spec: Spec) -> Result<String> {
    let (host, mut digests) = (Scratch::new(&spec)?, Vec::new());
    let protections = build(&host, &mut digests)?;
    let release = &host.kernel.release;
    let has_nic = host.kernel.rxe.is_some() && !spec.debug;
    let groups = match (spec.variant, has_nic) {
        (Variant::Tegra, _) => "tegra",
        (_, true) => "direct programs",
        (_, false) => "direct",
    };
    boot(&host, groups)?;

    let mut ran = vec!["peer memory"];
    let has_importer = host
        .doubles
        .others()
        .any(|it| it.ends_with("sim_importer.ko"));
    if has_importer && spec.variant != Variant::Tegra && !spec.debug {
        let host = Scratch::new(&Spec {
            variant: Variant::NoOfed,
            ..spec
        })?;
        build(&host, &mut digests)?;
        boot(
            &host,
            if has_nic {
                "exports preload"
            } else {
                "exports"
            },
        )?;
        ran.push("dma-buf");
    }
    ran.extend(has_nic.then_some("perftest"));
    let with = [vec![format!("{release}: {protections}")], digests].concat();
    Ok(format!("Ran {} | {}", ran.join(", "), with.join("; ")))
}

/// With the module that is in the host's checkout.
pub fn boot(host: &Host, groups: &str) -> Result<()> {
    USUAL.run(host, &scenarios::named(groups)?).map(drop)
}

/// A refusal needs no more of a kernel than its configuration and its generated headers.
fn kcfi() -> Result<String> {
    let host = Scratch::new(&STOCK)?;
    provision::install("clang lld llvm")?;
    let dir = cached("linux-kcfi", "Configuring Linux with kCFI", |sh| {
        let (series, jobs) = (STOCK.series, jobs());
        run(cmd!(
            sh,
            "tar -xf /usr/src/linux-source-{series}.tar.xz --strip-components=1"
        ))?;
        let config = "CONFIG_64BIT=y\nCONFIG_MODULES=y\nCONFIG_CFI_CLANG=y\n";
        kernel::configure(sh, config, &["LLVM=1"])?;
        run(cmd!(sh, "make {jobs} LLVM=1 modules_prepare"))?;
        Ok(sh.copy_file(host.kernel.modules().join("build/Module.symvers"), ".")?)
    })?;
    let arguments = ["KVER=", &format!("KDIR={}", dir.display())];
    expect_refusal(
        &host,
        &arguments,
        &["control-flow integrity", "CONFIG_CFI_CLANG"],
    )?;
    Ok(format!(
        "Refused by `make` | Linux {}, configured with clang",
        STOCK.series
    ))
}
