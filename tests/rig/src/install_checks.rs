// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks on `make install` and `make deb` that need no system to install into.

use crate::arch::Arch;
use crate::provision;
use crate::tools::{self, Tools};
use anyhow::{ensure, Result};
use check::command::{attempt, expect_all, run};
use check::{checks, Check};
use xshell::{cmd, Shell};

pub fn all() -> Vec<Check> {
    let mut checks = checks!(
        "install",
        no_variable_leads_out_of_destdir,
        edited_settings_and_a_clone_are_kept_and_a_bad_prefix_is_refused,
        the_tarball_installs_what_make_does_and_uninstalls_it,
        the_debs_need_no_rust_and_lintian_finds_no_error,
        a_package_is_refused_without_the_tools_for_its_objects,
        each_alert_fires_for_its_fault_and_for_no_other
    );
    for prefix in ["/usr", "/usr/local", "/opt/rs-peermem"] {
        let place = prefix[1..].replace('/', "_");
        let name = format!("install/uninstall_undoes_install_in_{place}");
        checks.push(Check::new(name, move || install_and_uninstall(prefix)));
    }
    checks
}

fn edited_settings_and_a_clone_are_kept_and_a_bad_prefix_is_refused() -> Result<()> {
    let (sh, tools) = (Shell::new()?, Tools::new(Arch::X86_64)?);
    let root = sh.create_temp_dir()?;
    let (settings, destdir) = (
        root.path().join("etc/rs-peermem.conf"),
        format!("DESTDIR={}", root.path().display()),
    );
    sh.write_file(&settings, "DROP_IN=no\n")?;
    for verb in ["install", "uninstall"] {
        expect_all(&tools.make(&[verb, &destdir])?, &["Keeping"])?;
        ensure!(sh.read_file(&settings)? == "DROP_IN=no\n");
    }
    let clone = root
        .path()
        .join(concat!("usr/src/rs-peermem-", env!("CARGO_PKG_VERSION")));
    ["Cargo.toml", "dkms.conf"]
        .iter()
        .try_for_each(|file| sh.write_file(clone.join(file), ""))?;
    ensure!(tools.make(&["install", &destdir]).is_err());
    tools.make(&["uninstall", &destdir])?;
    ensure!(clone.join("Cargo.toml").exists(), "a clone was deleted");

    let refused = tools.make(&["install", &destdir, "PREFIX=/a b"]);
    expect_all(
        &refused.map_or_else(|error| error.to_string(), |_| String::new()),
        &["PREFIX is '/a b'"],
    )
}

fn each_alert_fires_for_its_fault_and_for_no_other() -> Result<()> {
    provision::install("promtool")?;
    let sh = Shell::new()?;
    run(cmd!(
        sh,
        "promtool check rules /src/packaging/monitoring/alerts.yaml"
    ))?;
    run(cmd!(sh, "promtool test rules /src/tests/alerts.yaml")).map(drop)
}

fn no_variable_leads_out_of_destdir() -> Result<()> {
    let (sh, tools) = (Shell::new()?, Tools::new(Arch::X86_64)?);
    let dir = sh.create_temp_dir()?;
    let root = dir.path().join("root");
    let destdir = format!("DESTDIR={}", root.display());
    tools.make(&["install", &destdir, "LIBDIR=lib64"])?;
    ensure!(root.join("usr/local/lib64/rs-peermem").is_dir());
    for variable in ["LIBDIR=../../../lib", "LIBDIR=/../lib", "PREFIX=/../usr"] {
        ensure!(
            tools.make(&["install", &destdir, variable]).is_err(),
            "{variable}"
        );
    }
    let entries = sh.read_dir(dir.path())?;
    ensure!(entries == [root], "{entries:?}");
    Ok(())
}

fn the_tarball_installs_what_make_does_and_uninstalls_it() -> Result<()> {
    let (sh, tools) = (Shell::new()?, Tools::new(Arch::X86_64)?);
    let dir = sh.create_temp_dir()?;
    sh.change_dir(dir.path());
    tools.make(&[
        "tarball",
        "install",
        &format!("DESTDIR={}/made", dir.path().display()),
    ])?;
    let name = concat!("rs-peermem-", env!("CARGO_PKG_VERSION"), "-x86_64");
    let checkout = tools.checkout();
    run(cmd!(sh, "tar -xf {checkout}/dist/{name}.tar.gz"))?;
    let script = |verb: &str| {
        let script = dir.path().join(name).join(verb);
        run(cmd!(sh, "{script} DESTDIR=unpacked").env("CARGO", "false"))
    };
    script("install")?;
    run(cmd!(sh, "diff -r made unpacked"))?;
    script("uninstall")?;
    let left = run(cmd!(sh, "find unpacked ! -type d"))?;
    ensure!(left.is_empty(), "these are left:\n{left}");

    // Unpacked beside the installed source, it is not taken for an earlier installation.
    let (root, moved) = (dir.path().join("made"), format!("made/usr/src/{name}"));
    run(cmd!(sh, "mv {name} {moved}"))?;
    run(cmd!(sh, "sh -c '$0/install DESTDIR=made' {moved}"))?;
    let (installed, said) = attempt(cmd!(sh, "make -C {moved} install DESTDIR={root}"))?;
    ensure!(!installed, "{said}");
    expect_all(&said, &["run ./install"])
}

fn the_debs_need_no_rust_and_lintian_finds_no_error() -> Result<()> {
    provision::install("lintian")?;
    let (sh, debs) = (Shell::new()?, tools::debs()?);
    for deb in &debs {
        let needs = run(cmd!(sh, "dpkg-deb --field {deb} Depends"))?;
        ensure!(
            !needs.contains("rust") && !needs.contains("bindgen"),
            "{needs}"
        );
        let (files, is_the_modules) = (
            run(cmd!(sh, "dpkg-deb --contents {deb}"))?,
            needs.contains("dkms"),
        );
        for dir in ["modprobe.d", "systemd", "udev"] {
            ensure!(
                files.contains(&format!("./usr/lib/{dir}/")) == is_the_modules,
                "{files}"
            );
        }
    }
    run(cmd!(sh, "lintian --fail-on error {debs...}")).map(drop)
}

/// `make install` goes on without the objects, since whoever runs it has the node at hand.
fn a_package_is_refused_without_the_tools_for_its_objects() -> Result<()> {
    let (sh, tools) = (Shell::new()?, Tools::new(Arch::X86_64)?);
    sh.change_dir(tools.checkout());
    sh.remove_path("build/tools/prebuilt")?;
    for (given, complaint) in [
        ("BINDGEN=/no/bindgen", "cannot run bindgen"),
        ("RUSTC=/no/rustc", "cannot run rustc"),
    ] {
        for package in ["deb", "rpm", "tarball"] {
            let (succeeded, said) = attempt(cmd!(sh, "make {package} {given}"))?;
            ensure!(!succeeded && !sh.path_exists("dist"), "{said}");
            expect_all(&said, &[complaint])?;
        }
        let said = tools.make(&["install", "DESTDIR=root", given])?;
        expect_all(&said, &[complaint, "Going on without prebuilt objects"])?;
    }
    Ok(())
}

fn install_and_uninstall(prefix: &str) -> Result<()> {
    let (sh, tools) = (Shell::new()?, Tools::new(Arch::X86_64)?);
    let dir = sh.create_temp_dir()?;
    let root = dir.path().join("a root");
    let variables = [
        format!("DESTDIR={}", root.display()),
        format!("PREFIX={prefix}"),
    ];
    tools.make(&["install", &variables[0], &variables[1]])?;
    let files = || run(cmd!(sh, "find {root} ! -type d -printf /%P\\n"));
    let installed = files()?;
    expect_all(
        &installed,
        &[
            &format!("{prefix}/include/rs_peermem.h"),
            "bench.svg",
            "/prebuilt/x86_64-peer-memory.o_shipped",
            "/prebuilt/x86_64-dma-buf.o_shipped",
            &format!("{prefix}/lib/rs-peermem/librs_peermem_preload.so"),
            &format!("{prefix}/share/man/man1/rs-peermem-doctor.1"),
            "/completions/rs-peermem",
            "/modprobe.d/00-rs-peermem.conf",
            "/multi-user.target.wants/rs-peermem.service",
            "/etc/kernel/postinst.d/rs-peermem",
            "/etc/cdi/rs-peermem.yaml",
            "/etc/enroot/hooks.d/60-rs-peermem.sh",
            "/rs-peermem/with-preload",
        ],
    )?;

    // Whatever names a program must name the one that was installed.
    for program in ["libexec/rs-peermem/setup", "bin/rs-peermem"] {
        let pattern = format!("[^[:space:]=\"`]*/{program}");
        let named = run(cmd!(sh, "grep -rhoI {pattern} {root}"))?;
        let program = format!("{prefix}/{program}");
        ensure!(
            installed.contains(&program) && named.lines().all(|it| it == program),
            "{named}"
        );
    }

    tools.make(&["uninstall", &variables[0], &variables[1]])?;
    let left = files()?;
    ensure!(left.is_empty(), "these are left:\n{left}");
    Ok(())
}
