// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a roll-out meets: the tools alone, a question from debconf, another compiler, a module that
//! an old initramfs has loaded, and the way back.

use super::nodes::{expect_one_build, node};
use super::system::System;
use super::{providers, Cell};
use crate::kernel::Kernel;
use crate::spec::Driver;
use crate::tools;
use crate::variant::Variant;
use anyhow::{ensure, Result};
use check::command::expect_all;
use std::fs;

const SETUP: &str = "/usr/libexec/rs-peermem/setup";
/// It asks as Ubuntu's script does. `db_input` gives 0 if the question would be shown.
const SECURE_BOOT_POLICY: &str = r#"#!/bin/sh
[ "$1" = --enroll-key ] || exit 0
. /usr/share/debconf/confmodule
db_fset rig/enrol seen false
db_input critical rig/enrol
echo $? >>/root/questions
db_go
"#;
const QUESTION: &str =
    "Template: rig/enrol\nType: boolean\nDefault: false\nDescription: Enrol a key?\n";
/// An initramfs leaves the same behind.
const EARLY_LOAD: &str = "[Unit]\nBefore=rs-peermem.service\n[Service]\nType=oneshot\n\
                          ExecStart=modprobe nvidia\nExecStart=modprobe -i nvidia-peermem\n\
                          [Install]\nWantedBy=multi-user.target\n";

pub fn cells() -> Vec<Cell> {
    vec![Cell::new(
        "a_rollout_and_the_way_back",
        "A roll-out, and the way back",
        rollout,
    )]
}

fn rollout() -> Result<String> {
    let kernel = Kernel::install("6.12")?;
    let (system, release) = (node("trixie", &kernel)?, &kernel.release);
    let control = providers::doubles(&kernel, Driver::Open, Variant::Debian)?.control;
    let control = control.display();
    system.run(&format!(
        "for name in nvidia nvidia-current-open; do
             cp {control} /lib/modules/{release}/updates/$name-peermem.ko
         done; depmod {release}"
    ))?;
    let debs = tools::debs()?
        .into_iter()
        .map(|deb| deb.display().to_string());
    let (dkms, programs): (Vec<_>, Vec<_>) = debs.partition(|deb| deb.contains("-dkms"));

    let loading = "modprobe --showconfig; find /etc/systemd /usr/lib/systemd /usr/lib/udev";
    let before = system.run(loading)?;
    system.apt(&format!("install {}", programs[0]))?;
    ensure!(
        system.run(loading)? == before,
        "the tools alone have changed what is loaded"
    );

    install_as_on_ubuntu(&system, &dkms[0])?;
    build_with_other_compilers(&system, release)?;

    fs::write(system.path("etc/systemd/system/early.service"), EARLY_LOAD)?;
    system.run("systemctl enable early")?;
    system.boot(
        "an old initramfs",
        &kernel,
        "peer-memory",
        "loaded early in the boot",
    )?;
    system.run("systemctl disable early; echo CLIENT=nvidia-peermem >/etc/rs-peermem.conf")?;
    system.boot("the way back", &kernel, "nvidias-by-the-unit", "selects")?;
    Ok(
        "Ran perftest with each module | Debian 13, with stand-ins for Ubuntu's script and \
        for gcc-toolset"
            .into(),
    )
}

fn install_as_on_ubuntu(system: &System, deb: &str) -> Result<()> {
    let script = "/usr/sbin/update-secureboot-policy";
    fs::write(system.path(script), SECURE_BOOT_POLICY)?;
    fs::write(system.path(&format!("{script}.templates")), QUESTION)?;
    system.apt("install whiptail")?;
    expect_one_build(&system.run(&format!(
        "chmod +x {script}; sed -i s/^ID=.*/ID=ubuntu/ /usr/lib/os-release
         export TERM=xterm DEBIAN_FRONTEND=dialog
         timeout 3600 script -qec 'apt-get -y install {deb}' /dev/null
         sed -i s/^ID=.*/ID=debian/ /usr/lib/os-release"
    ))?)?;
    let statuses = fs::read_to_string(system.path("root/questions"))?;
    ensure!(
        statuses.lines().all(|status| status == "30"),
        "debconf has asked: {statuses}"
    );
    Ok(())
}

/// Each stand-in is the system's gcc, and leaves a mark.
fn build_with_other_compilers(system: &System, release: &str) -> Result<()> {
    let said = system.run(&format!(
        "cp -R /usr/src/rs-peermem-* /root/source; cd /root/source
         {SETUP} build {release} /lib/modules/{release}/build LLVM=1 CC=clang LD=ld.lld"
    ))?;
    expect_all(&said, &["Built rs_peermem.ko"])?;

    let major = system.run("gcc -dumpversion")?;
    let toolset = format!("/opt/rh/gcc-toolset-{}/root/usr/bin", major.trim());
    for (dir, settings) in [(&*toolset, ""), ("/opt/mine/bin", "CC=/opt/mine/bin/gcc")] {
        // Debian's headers run gcc by its full name, and other kernels' as `gcc`.
        system.run(&format!(
"mkdir -p {dir}; cd {dir}; printf '#!/bin/sh\\n: >{dir}.used\\nexec /usr/bin/gcc \"$@\"\\n' >gcc
             chmod +x gcc; ln -s gcc x86_64-linux-gnu-gcc-$(/usr/bin/gcc -dumpversion)
             echo '{settings}' >/etc/rs-peermem.conf
             {SETUP} remove; {SETUP} sync; test -e {dir}.used"))?;
        ensure!(system.module_name(release)? == "nvidia_peermem");
    }
    system
        .run("rm -r /opt/rh /opt/mine; : >/etc/rs-peermem.conf")
        .map(drop)
}
