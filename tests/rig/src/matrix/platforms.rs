// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Kernels and architectures.

use super::{native, Cell};
use crate::build_checks::expect_refusal;
use crate::host::{Host, Spec};
use crate::kernel;
use crate::machine::USUAL;
use crate::suite::{NEWEST, STOCK};
use crate::task::{cached, jobs, run};
use crate::variant::Variant;
use crate::{codegen, names, provision};
use anyhow::Result;
use xshell::cmd;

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
            "linux_with_frame_pointers",
            "The kernel of `make stress`",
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

fn each_backend(spec: Spec) -> Result<String> {
    let host = Host::set_up(&spec)?;
    USUAL.build(&host)?;
    let (release, protections) = (&host.kernel.release, codegen::check(&host)?);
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
        let host = Host::set_up(&Spec {
            variant: Variant::NoOfed,
            ..spec
        })?;
        USUAL.build(&host)?;
        codegen::check(&host)?;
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
    Ok(format!("Ran {} | {release}: {protections}", ran.join(", ")))
}

/// With the module that is in the host's checkout.
pub fn boot(host: &Host, groups: &str) -> Result<()> {
    USUAL.run(host, names::scenarios(groups)?).map(drop)
}

/// A refusal needs no more of a kernel than its configuration and its generated headers.
fn kcfi() -> Result<String> {
    let host = Host::set_up(&STOCK)?;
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
