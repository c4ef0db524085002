// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The release's RPMs under the real dnf and zypper, with the README's own lines.
//!
//! The system is Debian. So a local repository has empty stand-ins for what the RPMs depend on.

use super::nodes::{expect_one_build, node};
use super::system::System;
use super::{release, Cell};
use crate::kernel::Kernel;
use anyhow::{ensure, Context, Result};
use check::command::{expect_all, step};
use std::fs;

struct Manager {
    name: &'static str,
    /// `uname -r` on a Grace system of its distribution, and the package of that kernel's headers.
    release: &'static str,
    headers: &'static str,
    /// That package's preamble.
    provides: &'static str,
    /// Makes the repository known, and answers every question with yes.
    set_up: &'static str,
}

const MANAGERS: [Manager; 2] = [
    Manager {
        name: "dnf",
        release: "5.14.0-570.el9.aarch64+64k",
        headers: "kernel-64k-devel",
        provides: "Provides: kernel-devel-uname-r = 5.14.0-570.el9.aarch64+64k",
        set_up: "dnf() { command dnf -y --releasever=9 --nogpgcheck \
                 --repofrompath=rig,/root/repository \"$@\"; }",
    },
    Manager {
        name: "zypper",
        release: "6.4.0-150600.23-64kb",
        headers: "kernel-64kb-devel",
        provides: "",
        set_up: "zypper() { command zypper --non-interactive \"$@\"; }
                 zypper repos rig >/dev/null 2>&1 ||
                 zypper addrepo --no-gpgcheck /root/repository rig",
    },
];

pub fn cells() -> Vec<Cell> {
    let cell = |manager: &'static Manager| {
        let name = manager.name;
        Cell::new(
            &format!("release_rpms_by_{name}"),
            &format!("The release's RPMs, by {name}"),
            || install_upgrade_and_remove(manager),
        )
    };
    MANAGERS.iter().map(cell).collect()
}

/// Builds it into the repository. `head` goes into its preamble, and `body` after that.
fn add_package(system: &System, name: &str, head: &str, body: &str) -> Result<()> {
    let spec = format!(
        "Name: {name}\nVersion: 1\nRelease: 1\nSummary: -\nLicense: -\n\
         {head}\n%description\n{body}\n"
    );
    fs::write(system.path("root/package.spec"), spec)?;
    system
        .run(
            "cd /root; rpmbuild -bb --define '_rpmdir /root/repository' package.spec
         createrepo_c repository",
        )
        .map(drop)
}

fn add_stand_ins(system: &System, manager: &Manager) -> Result<()> {
    let needs = system.run("rpm --query --package --requires /root/old/*.rpm /root/new/*.rpm")?;
    let names = ["dkms", "gcc", "kmod", "make"];
    let of_the_system = needs.lines().filter(|need| {
        !need.contains("rs-peermem") && !need.starts_with("rpmlib(") && !names.contains(need)
    });
    let provides: Vec<_> = of_the_system
        .map(|need| format!("Provides: {need}"))
        .collect();
    add_package(system, "system", &provides.join("\n"), "%files")?;
    add_package(system, manager.headers, manager.provides, "%files")?;
    // Any package with a file in /usr/src fires the trigger, as a provider's would.
    add_package(
        system,
        "provider",
        "",
        "%install\nmkdir -p %{buildroot}/usr/src/provider\n%files\n/usr/src/provider",
    )?;
    names
        .iter()
        .try_for_each(|name| add_package(system, name, "", "%files"))
}

fn install_upgrade_and_remove(manager: &Manager) -> Result<String> {
    let (old, new) = (release::earlier("0.2.0")?, release::paths(".x86_64.rpm")?);
    let (kernel, name) = (Kernel::install("6.12")?, manager.name);
    let system = node("trixie", &kernel)?;
    system.apt(&format!("install createrepo-c rpm {name}"))?;
    system.run(&format!(
        "cd /root; mkdir old new; cp {}/*.x86_64.rpm old; cp {new} new",
        old.display()
    ))?;
    add_stand_ins(&system, manager)?;

    let readme = fs::read_to_string("/src/README.md")?;
    let install = readme
        .lines()
        .find(|line| line.starts_with(&format!("sudo {name} install")))
        .context("the README has no such line")?;
    let run = |dir: &str, line: &str| {
        let script = format!(
            "sudo() {{ \"$@\"; }}; uname() {{ [ $1 = -r ] && echo {} || command uname $1; }}
             {}; cd /root/{dir}; {line}",
            manager.release, manager.set_up
        );
        step(&format!("  {line}"), || system.run(&script))
    };
    let remove = || {
        run("", &format!("{name} remove rs-peermem rs-peermem-dkms"))?;
        system.run("rm -f /etc/rs-peermem.conf.rpmsave")?;
        system.expect_no_file_of_ours()
    };
    let said = run("new", install)?;
    expect_all(&said, &[manager.headers])?;
    expect_one_build(&said)?;
    system.run("echo DROP_IN=No >/etc/rs-peermem.conf")?;
    expect_one_build(&run("", &format!("{name} install provider"))?)?;
    ensure!(system.module_name(&kernel.release)? == "rs_peermem");
    remove()?;

    run("old", install)?;
    system.run("echo 'BACKEND=peer-memory # mine' | tee /root/settings >/etc/rs-peermem.conf")?;
    expect_one_build(&run("new", install)?)?;
    system.run("cmp /root/settings /etc/rs-peermem.conf")?;
    let version = system.run(&format!(
        "modinfo -k {} -F version rs_peermem",
        kernel.release
    ))?;
    ensure!(version.trim() == env!("CARGO_PKG_VERSION"), "{version}");
    system.boot(&format!("the RPMs by {name}"), &kernel, "peer-memory", "")?;
    remove()?;
    Ok(format!(
        "Installed, upgraded from 0.2.0, ran perftest, removed | Debian 13's {name}, with \
         stand-ins for the dependencies"
    ))
}
