// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `make dist` writes, and the checks on it that need no system to install into.

use super::Cell;
use crate::arch::Arch;
use crate::cache::{cached, updated, CACHE};
use crate::tools::Tools;
use crate::{mirror, provision};
use anyhow::{ensure, Context, Result};
use check::command::{expect_all, run};
use std::path::PathBuf;
use xshell::{cmd, Shell};

/// Each with its commit.
pub const EARLIER: [(&str, &str); 2] = [("0.1.0", "2861dca"), ("0.2.0", "17708f2")];
const GLIBC_MINOR: u32 = 28;
const NAME: &str = concat!("rs-peermem-", env!("CARGO_PKG_VERSION"));
const PROGRAMS: [&str; 3] = ["rs-peermem", "rs-peermem-conftest", "rs-peermem-setup"];
const PRELOAD: &str = "librs_peermem_preload.so";

pub fn cells() -> Vec<Cell> {
    vec![
        Cell::new("release_files", "The files of `make dist`", files),
        Cell::new("release_glibc_2.28", "The release's programs", old_glibc),
    ]
}

/// The directory of what `make target` writes, in the release's own chroot as for any user.
fn made_by(target: &str) -> Result<PathBuf> {
    let title = format!("make {target}");
    let dir = updated(&format!("releases/{target}"), &title, &["."], |sh| {
        mirror::checkout(&sh.current_dir().join("checkout"))?;
        sh.remove_path("checkout/dist")?;
        sh.set_var("RIG_CACHE", CACHE);
        run(cmd!(sh, "make -C checkout {target}")).map(drop)
    })?;
    Ok(dir.join("checkout/dist"))
}

pub fn image() -> Result<PathBuf> {
    Ok(made_by("image")?.join(format!("{NAME}-image.tar")))
}

/// The files of `make dist` whose names end in `suffix`, with spaces between them.
pub fn paths(suffix: &str) -> Result<String> {
    let files = Shell::new()?.read_dir(made_by("dist")?)?;
    let mut files: Vec<_> = files.iter().map(|it| it.display().to_string()).collect();
    files.retain(|file| file.ends_with(suffix));
    ensure!(!files.is_empty(), "the release has no *{suffix}");
    Ok(files.join(" "))
}

/// The directory of the debs and the RPMs of an earlier release, which needs the git history.
pub fn earlier(version: &str) -> Result<PathBuf> {
    let (_, commit) = EARLIER
        .iter()
        .find(|(name, _)| *name == version)
        .context("no such release")?;
    provision::install("debhelper git rpm")?;
    let title = format!("Building the packages of {version}");
    let dir = cached(&format!("packages-{version}"), &title, |sh| {
        run(cmd!(
            sh,
            "git -c safe.directory=/src -C /src archive -o /tmp/old.tar {commit}"
        ))?;
        run(cmd!(sh, "tar -xf /tmp/old.tar"))?;
        run(cmd!(sh, "make deb rpm").env_remove("CARGO_TARGET_DIR")).map(drop)
    })?;
    Ok(dir.join("dist"))
}

/// Into the shell's directory. Returns the directory of the programs.
fn unpack(sh: &Shell, arch: Arch) -> Result<PathBuf> {
    let top = format!("{NAME}-{}", arch.name());
    let tarball = paths(&format!("{top}.tar.gz"))?;
    run(cmd!(sh, "tar -xf {tarball}"))?;
    Ok(sh.current_dir().join(top).join("build/tools"))
}

fn files() -> Result<String> {
    provision::install("rpm")?;
    let (sh, sums) = (Shell::new()?, PathBuf::from(paths("SHA256SUMS")?));
    sh.change_dir(sums.with_file_name(""));
    let checked = run(cmd!(sh, "sha256sum --check SHA256SUMS"))?;
    ensure!(checked.matches(": OK").count() == 11, "{checked}");

    for (arch, debian) in [(Arch::X86_64, "amd64"), (Arch::Arm64, "arm64")] {
        let dir = sh.create_temp_dir()?;
        sh.change_dir(dir.path());
        let built = unpack(&sh, arch)?;
        let tools = Tools::new(arch)?;
        let other_build = tools.checkout().join("build/tools/prebuilt");
        run(cmd!(sh, "diff -r {built}/prebuilt {other_build}"))?;

        for deb in paths(&format!("_{debian}.deb"))?.split(' ') {
            let needs = run(cmd!(sh, "dpkg-deb --field {deb} Depends"))?;
            expect_no_rust(&needs)?;
            expect_all(&needs, &["libc6 (>= 2.28)"])?;
            run(cmd!(sh, "dpkg-deb --extract {deb} deb"))?;
        }
        sh.create_dir("rpm")?;
        for rpm in paths(&format!(".{}.rpm", arch.name()))?.split(' ') {
            expect_no_rust(&run(cmd!(sh, "rpm --query --package --requires {rpm}"))?)?;
            run(cmd!(sh, "sh -c 'rpm2cpio $0 | cpio -id -D rpm' {rpm}"))?;
        }
        for package in ["deb", "rpm"] {
            run(cmd!(
                sh,
                "diff -r {package}/usr/src/{NAME}/prebuilt {other_build}"
            ))?;
        }
        let names = "( -name rs-peermem -o -name *conftest -o -name *setup -o -name *.so )";
        let names = names.split(' ');
        let found = run(cmd!(sh, "find . -type f -size +100k {names...}"))?;
        ensure!(found.lines().count() == 12, "{found}");
        for file in found.lines() {
            suits_the_old_glibc(&sh, arch, file).context(file.to_owned())?;
        }
    }
    Ok(
        "Only inspected | x86-64 and arm64: glibc 2.28, no libgcc_s, the same Rust objects twice"
            .into(),
    )
}

fn expect_no_rust(needs: &str) -> Result<()> {
    let names = ["rust", "bindgen", "clang", "libgcc"];
    ensure!(
        !names.iter().any(|it| needs.contains(it)),
        "it needs {needs}"
    );
    Ok(())
}

fn suits_the_old_glibc(sh: &Shell, arch: Arch, file: &str) -> Result<()> {
    let said = run(cmd!(
        sh,
        "readelf --file-header --dynamic --version-info {file}"
    ))?;
    let machine = if arch == Arch::Arm64 {
        "AArch64"
    } else {
        "X86-64"
    };
    expect_all(&said, &[machine])?;
    let minors = said.split("GLIBC_2.").skip(1).filter_map(|rest| {
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse::<u32>().ok()
    });
    let newest = minors.max().context("it has no version of glibc")?;
    ensure!(newest <= GLIBC_MINOR, "it needs glibc 2.{newest}");
    ensure!(!said.contains("libgcc_s"), "it needs libgcc_s");
    Ok(())
}

/// The loader and the libraries are those of EL 8, as conda-forge repacks them.
fn old_glibc() -> Result<String> {
    let package = format!("sysroot_linux-64=2.{GLIBC_MINOR}");
    let prefix = provision::from_conda_forge("glibc", &package)?;
    let libraries = prefix.join("x86_64-conda-linux-gnu/sysroot/lib64");
    let sh = Shell::new()?;
    let dir = sh.create_temp_dir()?;
    sh.change_dir(dir.path());
    sh.change_dir(unpack(&sh, Arch::X86_64)?);
    let under_it = |program: &str| {
        let loader = libraries.join("ld-linux-x86-64.so.2");
        cmd!(
            sh,
            "{loader} --inhibit-cache --library-path {libraries} {program}"
        )
        .env("LD_BIND_NOW", "1")
    };
    let libc = libraries.join("libc.so.6").display().to_string();
    expect_all(&run(under_it(&libc))?, &["version 2.28"])?;

    for program in PROGRAMS.into_iter().chain([PRELOAD]) {
        let loaded = run(under_it("--list").arg(format!("./{program}")))?;
        ensure!(!loaded.contains("x86_64-linux-gnu/"), "{loaded}");
    }
    let doctor = under_it("./rs-peermem").arg("doctor").ignore_status();
    let said = check::command::attempt(doctor.env("LD_PRELOAD", format!("./{PRELOAD}")))?.1;
    ensure!(!said.contains("LD_PRELOAD"), "{said}");
    expect_all(&said, &["peer memory", "dma-buf"])?;
    run(under_it("./rs-peermem-conftest").arg("check-toolchain"))?;
    run(under_it("./rs-peermem-setup").arg("sync"))?;
    Ok(format!(
        "Ran, with the preload library | conda-forge's `{package}`"
    ))
}
