// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Jobs in a real container runtime, and images that cannot load the preload library.

use super::Cell;
use crate::cache::cached;
use crate::machine::APPLICATIONS;
use crate::provision::{self, add_suite, unpack};
use crate::scenarios;
use crate::spec::REAL_WITHOUT_OFED;
use anyhow::Result;
use check::command::{jobs, run};
use std::path::PathBuf;
use xshell::{cmd, Shell};

pub fn cells() -> Vec<Cell> {
    vec![Cell::new("program_podman", "Podman, with crun", podman)]
}

fn podman() -> Result<String> {
    provision::install("autoconf automake crun musl-tools podman")?;
    old_glibc_image()?;
    musl_image()?;
    let host = APPLICATIONS.build(&REAL_WITHOUT_OFED)?;
    APPLICATIONS.run(&host, &scenarios::named("podman")?)?;
    let sh = Shell::new()?;
    let version = run(cmd!(sh, "podman --version"))?;
    Ok(format!("Ran, with the bytes checked | {}", version.trim()))
}

/// The rig's build of the library needs a newer glibc than this.
fn old_glibc_image() -> Result<PathBuf> {
    cached("image-old-glibc", "Fetching Debian 11's shell", |sh| {
        add_suite(sh, "bullseye")?;
        unpack(sh, "libc6/bullseye")?;
        unpack(sh, "dash/bullseye")
    })
}

fn musl_image() -> Result<PathBuf> {
    cached("image-musl", "Building a shell with musl", |sh| {
        unpack(sh, "musl")?;
        let (shell, jobs) = (sh.create_dir("bin")?.join("sh"), jobs());
        // Debian's packages expect a merged /usr.
        run(cmd!(sh, "ln -s usr/lib ."))?;
        let dir = sh.create_temp_dir()?;
        let _build = sh.push_dir(dir.path());
        provision::apt(cmd!(sh, "apt-get source --tar-only dash"))?;
        let archive = "tar --strip-components=1 -xf dash_*.orig.tar.*z";
        run(cmd!(sh, "sh -c {archive}"))?;
        run(cmd!(sh, "autoreconf --install"))?;
        run(cmd!(sh, "./configure CC=musl-gcc"))?;
        run(cmd!(sh, "make {jobs}"))?;
        Ok(sh.copy_file("src/dash", shell)?)
    })
}
