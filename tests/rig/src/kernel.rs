// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernels that the rig boots: Debian's own, and those that it builds from Debian's source.

use crate::arch::Arch;
use crate::cache::cached;
use crate::provision::{self, add_suite, apt, apt_install};
use anyhow::{ensure, Context, Result};
use check::command::{jobs, run};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

/// For a build of the kernel's own source, or of its Rust crate.
pub const BUILD_TOOLS: &str = "bc bison flex libdw-dev libelf-dev libssl-dev pahole python3";

/// Installed in the chroot, with its headers.
pub struct Kernel {
    pub release: String,
    /// The source of its soft-RoCE driver, if the rig's hooks suit that.
    pub rxe: Option<PathBuf>,
    /// What Kbuild has to be told to build for it.
    pub toolchain: &'static [&'static str],
}

impl Kernel {
    /// `series` is as in a host's name.
    pub fn named(series: &str) -> Result<Self> {
        match series {
            "5.10" => Self::install_from("bullseye"),
            "6.1" => Self::install_from("bookworm"),
            "6.12-rt" => Self::install_real_time("6.12"),
            "6.12-arm64-64k" => Self::build_64k("6.12"),
            _ => match series.split_once('-') {
                Some((series, flavour)) => Self::unpack_arm64(series, flavour),
                None => Self::install(series),
            },
        }
    }

    /// `series` is like `6.12`. Its newest release is used, as older ones leave the mirror.
    pub fn install(series: &str) -> Result<Self> {
        let title = format!("Installing Debian's Linux {series}");
        let dir = cached(&format!("linux-{series}"), &title, |sh| {
            let source = format!("linux-source-{series}");
            let version = newest_version(sh, &source)?;
            let (upstream, _) = version.split_once('-').context("a Debian version")?;
            let release = format!("{upstream}+deb13-amd64");

            let mut packages = vec![
                format!("{source}={version}"),
                format!("linux-headers-{release}"),
            ];
            // Newer kernels have the image and the modules in packages of their own.
            let binary = format!("linux-binary-unsigned-{release}");
            if newest_version(sh, &binary).is_ok() {
                packages.extend([binary, format!("linux-modules-{release}")]);
            }
            apt_install(sh, &packages.join(" "))?;

            let rxe = format!("{source}/drivers/infiniband/sw/rxe");
            run(cmd!(
                sh,
                "tar -xf /usr/src/{source}.tar.xz --strip-components=4 {rxe}"
            ))?;
            Ok(sh.write_file("release", release)?)
        })?;
        Ok(Self {
            release: fs::read_to_string(dir.join("release"))?,
            rxe: Some(dir.join("rxe")),
            toolchain: &[],
        })
    }

    /// The real-time flavour, which is built from the stock one's source.
    fn install_real_time(series: &str) -> Result<Self> {
        let stock = Self::install(series)?;
        let release = stock.release.replace("-amd64", "-rt-amd64");
        cached(
            &format!("linux-{release}"),
            "Installing the real-time kernel",
            |sh| install_release(sh, &release),
        )?;
        Ok(Self { release, ..stock })
    }

    /// The kernel of an older Debian release.
    fn install_from(suite: &str) -> Result<Self> {
        let title = format!("Installing the Linux of Debian {suite}");
        let dir = cached(&format!("linux-{suite}"), &title, |sh| {
            add_suite(sh, suite)?;
            let meta = apt(cmd!(sh, "apt-cache show linux-headers-amd64/{suite}"))?;
            let release = meta
                .lines()
                .find_map(|line| {
                    line.strip_prefix("Depends: linux-headers-")?
                        .split(' ')
                        .next()
                })
                .context("linux-headers-amd64 depends on no headers")?;
            install_release(sh, release)?;
            Ok(sh.write_file("release", release)?)
        })?;
        Ok(Self {
            release: fs::read_to_string(dir.join("release"))?,
            rxe: None,
            toolchain: &[],
        })
    }

    /// Its packages would displace the root's compiler, so they are only unpacked. The links in
    /// its headers then lead to the x86-64 kernel's Kbuild programs, as a cross build needs.
    fn unpack_arm64(series: &str, flavour: &str) -> Result<Self> {
        Arch::Arm64.install_tools()?;
        let release = Self::install(series)?.release.replace("amd64", flavour);
        let title = format!("Unpacking Linux {release}");
        cached(&format!("linux-{release}"), &title, |sh| {
            for part in ["headers", "image"] {
                provision::unpack(sh, &format!("linux-{part}-{release}:arm64"))?;
            }
            run(cmd!(sh, "rsync -a --remove-source-files ./ /"))?;
            run(cmd!(sh, "depmod {release}")).map(drop)
        })?;
        Ok(Self {
            release,
            rxe: None,
            toolchain: &["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"],
        })
    }

    /// It has either KASAN or the kernel crate.
    pub fn build_debug(series: &str, with_kasan: bool) -> Result<Self> {
        let mut config = include_str!("../debug.config").to_owned();
        if !with_kasan {
            config = config.replace(
                "CONFIG_KASAN=y\nCONFIG_KASAN_GENERIC=y\n",
                "CONFIG_RUST=y\n",
            );
        }
        let built = Self::build(series, "debug", &config, &[], "arch/x86/boot/bzImage")?;
        Ok(Self {
            rxe: Self::install(series)?.rxe,
            ..built
        })
    }

    /// Debian has none with 64 KiB pages. Only clang can give a kernel BTI.
    fn build_64k(series: &str) -> Result<Self> {
        Arch::Arm64.install_tools()?;
        provision::install("clang lld llvm")?;
        let (config, toolchain) = (include_str!("../64k.config"), &["ARCH=arm64", "LLVM=1"]);
        Self::build(series, "64k", config, toolchain, "arch/arm64/boot/Image")
    }

    /// The source of `series`, built with nothing but `config` and installed beside the others.
    fn build(
        series: &str,
        name: &str,
        config: &str,
        toolchain: &'static [&'static str],
        image: &str,
    ) -> Result<Self> {
        Self::install(series)?;
        let mut hasher = DefaultHasher::new();
        config.hash(&mut hasher);
        let dir = format!("linux-{series}-{name}-{:x}", hasher.finish());

        let title = format!("Building Linux {series} with {name}.config (slow, once)");
        let dir = cached(&dir, &title, |sh| {
            run(cmd!(
                sh,
                "tar -xf /usr/src/linux-source-{series}.tar.xz --strip-components=1"
            ))?;
            let make = || cmd!(sh, "make {toolchain...}").arg(jobs());
            configure(sh, config, toolchain)?;
            run(make().args([&rs_peermem_host::file_name(image.as_ref()), "modules"]))?;
            run(make().arg("modules_install"))?;
            let release = sh.read_file("include/config/kernel.release")?;
            Ok(sh.copy_file(image, format!("/boot/vmlinuz-{}", release.trim()))?)
        })?;
        let release = fs::read_to_string(dir.join("include/config/kernel.release"))?;
        Ok(Self {
            release: release.trim().into(),
            rxe: None,
            toolchain,
        })
    }

    /// Whether `CONFIG_<option>` is `y`.
    pub fn has(&self, option: &str) -> bool {
        let config = fs::read_to_string(self.modules().join("build/.config"));
        config.is_ok_and(|config| config.contains(&format!("\nCONFIG_{option}=y\n")))
    }

    /// Those of its packages that the root has, but for the source.
    pub fn packages(&self) -> Result<String> {
        let (sh, pattern) = (Shell::new()?, format!("linux-*-{}", self.release));
        let format = "${db:Status-Status} ${Package}=${Version}\\n";
        let all = run(cmd!(
            sh,
            "dpkg-query --show --showformat {format} {pattern}"
        ))?;
        let installed = all
            .lines()
            .filter_map(|line| line.strip_prefix("installed "));
        Ok(installed.collect::<Vec<_>>().join(" "))
    }

    pub fn modules(&self) -> PathBuf {
        Path::new("/lib/modules").join(&self.release)
    }

    pub fn image(&self) -> Result<PathBuf> {
        let places = [
            self.modules().join("vmlinuz.unsigned"),
            format!("/boot/vmlinuz-{}", self.release).into(),
        ];
        places
            .into_iter()
            .find(|path| path.exists())
            .context("the kernel's image is missing")
    }
}

fn install_release(sh: &Shell, release: &str) -> Result<()> {
    let packages = format!("linux-headers-{release} linux-image-{release}");
    apt_install(sh, &packages)
}

fn newest_version(sh: &Shell, package: &str) -> Result<String> {
    let table = apt(cmd!(sh, "apt-cache madison {package}"))?;
    let version = table.lines().find_map(|line| line.split('|').nth(1));
    Ok(version
        .with_context(|| format!("the mirror has no {package}"))?
        .trim()
        .to_owned())
}

/// Gives the source in the shell's directory the options of `config`, and as few others as can be.
pub fn configure(sh: &Shell, config: &str, toolchain: &[&str]) -> Result<()> {
    provision::install(BUILD_TOOLS)?;
    sh.write_file("wanted.config", config)?;
    run(cmd!(
        sh,
        "make {toolchain...} allnoconfig KCONFIG_ALLCONFIG=wanted.config"
    ))?;
    let result = sh.read_file(".config")?;
    let mut lost: Vec<&str> = config
        .lines()
        .filter(|line| line.starts_with("CONFIG_"))
        .collect();
    lost.retain(|option| result.lines().all(|line| line != *option));
    ensure!(lost.is_empty(), "these did not take: {lost:?}");
    Ok(())
}
