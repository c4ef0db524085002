// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds in the source that `make install` leaves, which has the prebuilt Rust objects.

use crate::arch::Arch;
use crate::host::{Host, Scratch};
use crate::spec::Spec;
use crate::tools::{self, Tools};
use anyhow::{ensure, Result};
use check::command::{attempt, expect_all, jobs, run};
use xshell::{cmd, Shell, TempDir};

const SOURCE: &str = concat!("usr/src/rs-peermem-", env!("CARGO_PKG_VERSION"));

struct Installed {
    host: Scratch,
    /// In the source.
    sh: Shell,
    root: TempDir,
}

impl Installed {
    fn on(spec: &Spec) -> Result<Self> {
        let (sh, host) = (Shell::new()?, Scratch::new(spec)?);
        let root = sh.create_temp_dir()?;
        let destdir = format!("DESTDIR={}", root.path().display());
        Tools::new(Arch::X86_64)?.make(&["install", "PARTS=dkms", "PREFIX=/usr", &destdir])?;
        sh.change_dir(root.path().join(SOURCE));
        sh.set_var(
            "CONFTEST",
            root.path().join("usr/libexec/rs-peermem/conftest"),
        );
        Ok(Self { host, sh, root })
    }

    /// Puts a program before each of Rust's, which fails and leaves the file `ran` in the source.
    fn hide_rust(&self) -> Result<()> {
        let (sh, dir) = (&self.sh, self.root.path().join("hidden"));
        let script = format!("#!/bin/sh\n: >{}/ran\nexit 1\n", sh.current_dir().display());
        for tool in ["bindgen", "cargo", "rustc"] {
            sh.write_file(dir.join(tool), &script)?;
        }
        sh.set_var("PATH", format!("{}:{}", dir.display(), sh.var("PATH")?));
        run(cmd!(sh, "chmod -R +x {dir}")).map(drop)
    }

    fn expect(&self, arguments: &[&str], succeeds: bool, phrases: &[&str]) -> Result<()> {
        let make = self.host.command(&self.sh, "make");
        let make = make.args([jobs(), format!("KVER={}", self.host.kernel.release)]);
        let (succeeded, said) = attempt(make.args(arguments))?;
        ensure!(succeeded == succeeds && !said.contains("warning"), "{said}");
        expect_all(&said, phrases)
    }
}

pub fn an_installed_source_builds_with_no_rust(spec: &Spec) -> Result<()> {
    let installed = Installed::on(spec)?;
    let sh = &installed.sh;
    installed.hide_rust()?;
    installed.expect(
        &[],
        true,
        &["the Rust object is prebuilt", "Built rs_peermem.ko"],
    )?;
    ensure!(!sh.path_exists("ran"), "the build ran a tool of Rust's");

    // The scenarios run the object that Kbuild compiles, so this has to be the same.
    let checkout = Host::built(spec, &[])?.checkout;
    let object = "prebuilt/x86_64-peer-memory.o_shipped";
    run(cmd!(sh, "cmp {object} {checkout}/build/rust/portable.o"))?;

    installed.expect(
        &["RUSTC=/no/rustc"],
        false,
        &["cannot run rustc", "/no/rustc"],
    )?;
    sh.write_file("rust/region/mod.rs", "")?;
    installed.expect(
        &[],
        false,
        &["needs the Rust compiled", "has changed since"],
    )
}

pub fn an_installed_source_takes_the_kernel_crate_only_with_its_toolchain(
    spec: &Spec,
) -> Result<()> {
    let installed = Installed::on(spec)?;
    installed.expect(&[], true, &["kernel-crate, because"])?;
    installed.hide_rust()?;
    let phrases = [
        "freestanding, because cannot run rustc",
        "the Rust object is prebuilt",
    ];
    installed.expect(&[], true, &phrases)
}

/// As on Ubuntu: the plain names are too old or missing, and versioned ones will do.
pub fn versioned_tools_are_found_beside_old_ones(spec: &Spec) -> Result<()> {
    let (sh, host) = (Shell::new()?, &mut Scratch::new(spec)?);
    host.conftest = None;
    let dir = sh.create_temp_dir()?;
    sh.change_dir(dir.path());
    for tool in ["bindgen", "cargo", "rustc"] {
        sh.write_file(
            tool,
            format!("#!/bin/sh\n[ $1 = --version ] && echo {tool} 1.75.0\n"),
        )?;
    }
    run(cmd!(sh, "chmod -R +x ."))?;
    let path = format!("PATH={}:{}", dir.path().display(), sh.var("PATH")?);
    let arguments = [&*path, "CARGO="];
    let phrases = ["cargo is too old", "cargo 1.75.0", "on Ubuntu, cargo-1.85"];
    crate::build_checks::expect_refusal(host, &arguments, &phrases)?;

    let checkout = &host.checkout;
    let given = "CARGO=/usr/bin/cargo";
    let said = run(cmd!(
        sh,
        "env {path} {given} {checkout}/scripts/cargo --version"
    ))?;
    expect_all(&said, &["cargo 1.85"])?;

    for (tool, version) in [("bindgen", "0.71"), ("cargo", "1.85"), ("rustc", "1.85")] {
        run(cmd!(sh, "ln -s /usr/bin/{tool} {tool}-{version}"))?;
    }
    // Only conftest is run, since a build with these paths would compile `core` again.
    let release = &host.kernel.release;
    let said = run(cmd!(
        sh,
        "env {arguments...} {checkout}/scripts/cargo --version"
    ))?;
    expect_all(&said, &["cargo 1.85"])?;
    let configure = host
        .command(&sh, "env")
        .args([path, format!("KVER={release}")]);
    run(configure
        .arg(tools::conftest()?)
        .arg("configure")
        .arg(checkout))?;
    let config = sh.read_file(checkout.join("build/config.mk"))?;
    expect_all(&config, &["/rustc-1.85\n", "/bindgen-0.71\n"])
}
