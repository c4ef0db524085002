// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A user's `make` on an arm64 host, which is an emulated one.

use super::{platforms, system};
use crate::arch::{Arch, Iommu};
use crate::cache::cached;
use crate::host::Scratch;
use crate::spec::Spec;
use crate::tools::Tools;
use crate::vm::{Boot, Guest, Pcie};
use crate::{mirror, provision};
use anyhow::{ensure, Context, Result};
use check::command::{run, step};
use xshell::{cmd, Shell};

const BUILD_SECONDS: usize = 6 * 3600;

/// conftest is the cross-built one, as cargo would take hours there.
const INIT: &str = r#"#!/bin/sh
export PATH=/usr/bin:/usr/sbin
busybox mount -t devtmpfs none /dev
busybox mount -t proc none /proc
busybox mount -t tmpfs none /tmp
verdict=pass
make -j2 -C /src CONFTEST=/opt/rs-peermem-conftest >/src/make.log 2>&1 || verdict=fail
busybox sync
{ sed 's/^/say /' /src/make.log && echo "$verdict make"; } | busybox tee "$RIG_PORT"
busybox poweroff -f
"#;

pub fn build(spec: &Spec) -> Result<String> {
    let (sh, host, root) = (Shell::new()?, Scratch::new(spec)?, Arch::Arm64.root()?);
    let release = &host.kernel.release;
    let base = release.trim_end_matches("-arm64");
    cached(
        &format!("linux-kbuild-{release}"),
        "Unpacking Kbuild for arm64",
        |sh| {
            provision::unpack(sh, &format!("linux-kbuild-{base}:arm64"))?;
            run(cmd!(sh, "cp -a usr {root}")).map(drop)
        },
    )?;

    // The root has all of these as a host would, and the doubles where their packages would be.
    let paths = [
        format!("/usr/src/linux-headers-{release}"),
        format!("/usr/src/linux-headers-{base}-common"),
        format!("/usr/lib/modules/{release}/build"),
        format!("/usr/lib/modules/{release}/source"),
    ];
    run(cmd!(sh, "rsync -aR {paths...} {root}"))?;
    let doubles = host.own("usr");
    run(cmd!(sh, "rsync -a --copy-links {doubles} {root}"))?;
    sh.change_dir(&root);
    mirror::checkout(&root.join("src"))?;
    let tools = Tools::new(Arch::Arm64)?;
    let conftest = tools.checkout().join("build/tools/rs-peermem-conftest");
    sh.copy_file(conftest, sh.create_dir("opt")?)?;
    sh.write_file("usr/sbin/init", INIT)?;
    run(cmd!(sh, "chmod +x usr/sbin/init"))?;
    run(cmd!(sh, "ln -sf mawk usr/bin/awk"))?;

    let guest = Guest {
        name: "system/arm64".into(),
        arch: Arch::Arm64,
        kernel: host.kernel.image()?,
        arguments: String::new(),
        qemu_arguments: system::share_as_root(&root),
        counts_instructions: false,
        iommu: Iommu::Off,
        pcie: Pcie::RootBus,
        memory: "3G",
        seconds: BUILD_SECONDS,
        scenarios: vec!["make".into()],
    };
    let boot = Boot::prepare(guest, |it| {
        system::initramfs_for_9p(Arch::Arm64, &host.kernel, it)
    })?;
    let said = step("Running make in an arm64 guest", || {
        boot.run().pop().context("no outcome")?.1
    })?;
    ensure!(!said.to_lowercase().contains("warning"), "{said}");

    sh.copy_file("src/rs_peermem.ko", host.module())?;
    platforms::boot(&host, "direct")?;
    Ok(format!("Ran peer memory | {release}"))
}
