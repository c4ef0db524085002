// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The project's own programs, preload library and packages, each built when it is first needed.

use crate::arch::Arch;
use crate::cache::{lock, updated, CACHE};
use crate::{mirror, provision};
use anyhow::Result;
use check::command::run;
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell, TempDir};

const PRELOAD: &str = "librs_peermem_preload.so";
const OF_PROGRAMS: [&str; 6] = [
    "Cargo.lock",
    "Cargo.toml",
    "Makefile",
    "conftest",
    "scripts",
    "tools",
];

/// As a plain `make` builds it.
pub fn conftest() -> Result<PathBuf> {
    const NAME: &str = "rs-peermem-conftest";
    let dir = updated("conftest", "Building conftest", &OF_PROGRAMS, |sh| {
        run(cmd!(
            sh,
            "cargo build --locked --manifest-path /src/Cargo.toml --package {NAME}"
        ))?;
        let target = sh.var("CARGO_TARGET_DIR")?;
        run(cmd!(sh, "cp -a {target}/debug/{NAME} .")).map(drop)
    })?;
    Ok(dir.join(NAME))
}

pub fn preload(arch: Arch) -> Result<PathBuf> {
    let (name, title) = (format!("preload{}", arch.suffix()), "make preload");
    let dir = updated(&name, title, &OF_PROGRAMS, |sh| {
        after_make(arch, "preload", |checkout| {
            Ok(sh.copy_file(checkout.join(PRELOAD), ".")?)
        })
    })?;
    Ok(dir.join(PRELOAD))
}

/// The root of a file system with what `make install PARTS=tools PREFIX=/usr` installs.
pub fn installed(arch: Arch) -> Result<PathBuf> {
    let name = format!("installed{}", arch.suffix());
    let sources = [&OF_PROGRAMS[..], &["Documentation", "include", "packaging"]].concat();
    let dir = updated(&name, "Building the tools", &sources, |sh| {
        // `make install` would also compile the module's prebuilt objects, which no guest uses.
        after_make(arch, &format!("build/tools/{PRELOAD}"), |checkout| {
            let root = sh.current_dir().join("root");
            sh.remove_path(&root)?;
            let _checkout = sh.push_dir(checkout);
            let version = env!("CARGO_PKG_VERSION");
            run(cmd!(
                sh,
                "env VERSION={version} PREFIX=/usr DESTDIR={root} scripts/install install tools"
            ))
            .map(drop)
        })
    })?;
    Ok(dir.join("root"))
}

/// What `make deb` writes.
pub fn debs() -> Result<Vec<PathBuf>> {
    let dir = updated("debs-of-ours", "make deb", &["."], |sh| {
        provision::install("debhelper")?;
        let tools = Tools::new(Arch::X86_64)?;
        tools.make(&["deb"])?;
        sh.remove_path("dist")?;
        let dist = tools.checkout().join("dist");
        run(cmd!(sh, "mv {dist} .")).map(drop)
    })?;
    Ok(Shell::new()?.read_dir(dir.join("dist"))?)
}

/// A checkout in which `make tools` has run, for one user. It ends with this value.
pub struct Tools {
    arch: Arch,
    dir: TempDir,
}

impl Tools {
    pub fn new(arch: Arch) -> Result<Self> {
        let sh = Shell::new()?;
        let dir = sh.create_temp_dir()?;
        let copy = dir.path();
        after_make(arch, "tools", |checkout| {
            run(cmd!(sh, "cp -a {checkout}/. {copy}")).map(drop)
        })?;
        Ok(Self { arch, dir })
    }

    pub fn checkout(&self) -> &Path {
        self.dir.path()
    }

    pub fn make(&self, arguments: &[&str]) -> Result<String> {
        make(self.arch, self.checkout(), arguments)
    }
}

/// Makes `target` in the checkout that keeps the release builds, and lets `read` see the result.
fn after_make(arch: Arch, target: &str, read: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    arch.install_tools()?;
    let name = format!("checkouts/tools{}", arch.suffix());
    let (checkout, _lock) = (Path::new(CACHE).join(&name), lock(&name)?);
    mirror::checkout(&checkout)?;
    make(arch, &checkout, &[target])?;
    read(&checkout)
}

fn make(arch: Arch, checkout: &Path, arguments: &[&str]) -> Result<String> {
    let sh = Shell::new()?;
    run(arch.cross(cmd!(sh, "make -C {checkout} {arguments...}")))
}
