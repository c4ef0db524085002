// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks on `make install` and `make deb` that need no system to install into.

use crate::arch::Arch;
use crate::tally::Tally;
use crate::task::{expect_all, run};
use crate::tools::Tools;
use anyhow::{ensure, Result};
use std::path::PathBuf;
use xshell::{cmd, Shell};

pub fn check(tally: &mut Tally<'_>) {
    for prefix in ["/usr", "/usr/local", "/opt/rs-peermem"] {
        let name = format!(
            "install/uninstall_undoes_install_in_{}",
            prefix[1..].replace('/', "_")
        );
        tally.check(&name, || install_and_uninstall(prefix));
    }
    tally.check(
        "install/edited_settings_and_a_clone_are_kept_and_a_bad_prefix_is_refused",
        || {
            let sh = Shell::new()?;
            let root = sh.create_temp_dir()?;
            let (settings, destdir) = (
                root.path().join("etc/rs-peermem.conf"),
                format!("DESTDIR={}", root.path().display()),
            );
            sh.write_file(&settings, "DROP_IN=no\n")?;
            for verb in ["install", "uninstall"] {
                expect_all(&make(&[verb, &destdir])?, &["Keeping"])?;
                ensure!(sh.read_file(&settings)? == "DROP_IN=no\n");
            }
            let clone = root
                .path()
                .join(concat!("usr/src/rs-peermem-", env!("CARGO_PKG_VERSION")));
            ["Cargo.toml", "dkms.conf"]
                .iter()
                .try_for_each(|file| sh.write_file(clone.join(file), ""))?;
            ensure!(make(&["install", &destdir]).is_err());
            make(&["uninstall", &destdir])?;
            ensure!(clone.join("Cargo.toml").exists(), "a clone was deleted");

            let refused = make(&["install", &destdir, "PREFIX=/a b"]);
            expect_all(
                &refused.map_or_else(|error| error.to_string(), |_| String::new()),
                &["PREFIX is '/a b'"],
            )
        },
    );
    tally.check("install/lintian_finds_no_error", || {
        let (sh, debs) = (Shell::new()?, debs()?);
        run(cmd!(sh, "lintian --fail-on error {debs...}")).map(drop)
    });
}

fn make(arguments: &[&str]) -> Result<String> {
    Tools::get(Arch::X86_64)?.make(arguments)
}

/// Runs `make deb`.
pub fn debs() -> Result<Vec<PathBuf>> {
    let (sh, dist) = (
        Shell::new()?,
        Tools::get(Arch::X86_64)?.checkout.join("dist"),
    );
    sh.remove_path(&dist)?;
    make(&["deb"])?;
    Ok(sh.read_dir(dist)?)
}

fn install_and_uninstall(prefix: &str) -> Result<()> {
    let sh = Shell::new()?;
    let dir = sh.create_temp_dir()?;
    let root = dir.path().join("a root");
    let variables = [
        format!("DESTDIR={}", root.display()),
        format!("PREFIX={prefix}"),
    ];
    make(&["install", &variables[0], &variables[1]])?;
    let files = || run(cmd!(sh, "find {root} ! -type d -printf /%P\\n"));
    let installed = files()?;
    expect_all(
        &installed,
        &[
            &format!("{prefix}/include/rs_peermem.h"),
            "bench.svg",
            &format!("{prefix}/lib/rs-peermem/librs_peermem_preload.so"),
            &format!("{prefix}/share/man/man1/rs-peermem-doctor.1"),
            "/completions/rs-peermem",
            "/modprobe.d/00-rs-peermem.conf",
            "/multi-user.target.wants/rs-peermem.service",
            "/etc/kernel/postinst.d/rs-peermem",
        ],
    )?;

    // Whatever names a program must name the one that was installed.
    let pattern = "[^ =\"`]*/libexec/rs-peermem/setup";
    let named = run(cmd!(sh, "grep -rhoI {pattern} {root}"))?;
    let program = format!("{prefix}/libexec/rs-peermem/setup");
    ensure!(
        installed.contains(&program) && named.lines().all(|it| it == program),
        "{named}"
    );

    make(&["uninstall", &variables[0], &variables[1]])?;
    let left = files()?;
    ensure!(left.is_empty(), "these are left:\n{left}");
    Ok(())
}
