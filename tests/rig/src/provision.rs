// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fetches the real parts of the rig from Debian and PyPI, each once.

use crate::task::{cached, jobs, run};
use anyhow::{ensure, Context, Result};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

/// NVIDIA's own package of its headers.
const CUDA_WHEEL: &str = "nvidia-cuda-runtime-cu12==12.9.79";
pub const PERFTEST_PROGRAMS: [&str; 3] = ["ib_write_bw", "ib_read_bw", "ib_send_bw"];

/// One of Debian's stock kernels, installed in the root with its headers and source.
pub struct Kernel {
    pub release: String,
    /// The source of its soft-RoCE driver, if the rig's hooks suit that.
    pub rxe: Option<PathBuf>,
}

impl Kernel {
    /// `series` is like `6.12`. Its newest release is used, as older ones leave the mirror.
    pub fn install(series: &str) -> Result<Self> {
        let title = format!("Installing Debian's Linux {series}");
        let dir = cached(&format!("linux-{series}"), &title, |sh| {
            update_lists(sh)?;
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
            let install = cmd!(sh, "apt-get install -y {packages...}");
            run(install.env("INITRD", "No"))?;
            run(cmd!(sh, "apt-get clean"))?;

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
        })
    }

    /// The real-time flavour, which is built from the stock one's source.
    pub fn install_real_time(series: &str) -> Result<Self> {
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
    pub fn install_from(suite: &str) -> Result<Self> {
        let title = format!("Installing the Linux of Debian {suite}");
        let dir = cached(&format!("linux-{suite}"), &title, |sh| {
            add_suite(sh, suite)?;
            let meta = run(cmd!(sh, "apt-cache show linux-headers-amd64/{suite}"))?;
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
        })
    }

    /// The source of `series`, built with `debug.config` and installed beside the stock kernel.
    pub fn build_debug(series: &str) -> Result<Self> {
        let stock = Self::install(series)?;
        let config = include_str!("../debug.config");
        let mut hasher = DefaultHasher::new();
        config.hash(&mut hasher);
        let name = format!("linux-{series}-debug-{:x}", hasher.finish());

        let title = format!("Building Linux {series} with KASAN and lockdep (slow, once)");
        let dir = cached(&name, &title, |sh| {
            run(cmd!(
                sh,
                "tar -xf /usr/src/linux-source-{series}.tar.xz --strip-components=1"
            ))?;
            sh.write_file("wanted.config", config)?;
            run(cmd!(sh, "make allnoconfig KCONFIG_ALLCONFIG=wanted.config"))?;
            let result = sh.read_file(".config")?;
            for option in config.lines().filter(|line| line.starts_with("CONFIG_")) {
                ensure!(
                    result.lines().any(|line| line == option),
                    "{option} did not take"
                );
            }
            let jobs = jobs();
            run(cmd!(sh, "make {jobs} bzImage modules"))?;
            run(cmd!(sh, "make modules_install"))?;
            let release = sh.read_file("include/config/kernel.release")?;
            Ok(sh.copy_file(
                "arch/x86/boot/bzImage",
                format!("/boot/vmlinuz-{}", release.trim()),
            )?)
        })?;
        let release = fs::read_to_string(dir.join("include/config/kernel.release"))?;
        Ok(Self {
            release: release.trim().into(),
            rxe: stock.rxe,
        })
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

fn update_lists(sh: &Shell) -> Result<()> {
    run(cmd!(sh, "apt-get update --error-on=any")).map(drop)
}

fn install_release(sh: &Shell, release: &str) -> Result<()> {
    update_lists(sh)?;
    let install = cmd!(
        sh,
        "apt-get install -y linux-headers-{release} linux-image-{release}"
    );
    run(install.env("INITRD", "No"))?;
    run(cmd!(sh, "apt-get clean")).map(drop)
}

/// The root's Debian mirror.
pub fn mirror() -> Result<String> {
    let sources = fs::read_to_string("/etc/apt/sources.list")?;
    let mirror = sources.split_whitespace().nth(1);
    Ok(mirror.context("sources.list is empty")?.to_owned())
}

/// Makes another release's packages available, but only to those who ask for them.
pub fn add_suite(sh: &Shell, suite: &str) -> Result<()> {
    let source = format!("deb {} {suite} main contrib non-free\n", mirror()?);
    sh.write_file(format!("/etc/apt/sources.list.d/{suite}.list"), source)?;
    let pin = format!("Package: *\nPin: release n={suite}\nPin-Priority: 50\n");
    sh.write_file(format!("/etc/apt/preferences.d/{suite}"), pin)?;
    update_lists(sh)
}

fn newest_version(sh: &Shell, package: &str) -> Result<String> {
    let table = run(cmd!(sh, "apt-cache madison {package}"))?;
    let version = table.lines().find_map(|line| line.split('|').nth(1));
    Ok(version
        .with_context(|| format!("the mirror has no {package}"))?
        .trim()
        .to_owned())
}

/// The source of NVIDIA's open driver, as Debian packages it.
#[derive(Clone)]
pub struct NvidiaSource {
    pub dir: PathBuf,
    pub version: String,
}

impl NvidiaSource {
    pub fn fetch() -> Result<Self> {
        let package = cached("nvidia", "Fetching the source of NVIDIA's driver", |sh| {
            unpack(sh, "nvidia-open-kernel-dkms")
        })?;
        let dir = fs::read_dir(package.join("usr/src"))?
            .next()
            .context("an empty package")??
            .path();
        let version = dir
            .to_string_lossy()
            .rsplit('-')
            .next()
            .unwrap_or_default()
            .to_owned();
        Ok(Self { dir, version })
    }
}

/// The modprobe rules that come with Debian's open driver.
pub fn debian_rules() -> Result<PathBuf> {
    let package = cached(
        "nvidia-support",
        "Fetching the driver's modprobe rules",
        |sh| unpack(sh, "nvidia-open-kernel-support"),
    )?;
    Ok(package.join("etc/nvidia/current-open/nvidia-modprobe.conf"))
}

pub fn unpack(sh: &Shell, package: &str) -> Result<()> {
    update_lists(sh)?;
    run(cmd!(sh, "apt-get download {package}"))?;
    let deb = sh.read_dir(".")?;
    run(cmd!(sh, "dpkg-deb --extract {deb...} .")).map(drop)
}

/// The directory of NVIDIA's `cuda.h`.
pub fn cuda_include() -> Result<PathBuf> {
    cached("cuda", "Fetching cuda.h", |sh| {
        run(cmd!(
            sh,
            "pip download --no-deps --only-binary=:all: {CUDA_WHEEL}"
        ))?;
        let wheel = sh.read_dir(".")?;
        run(cmd!(sh, "unzip -j {wheel...} */include/cuda.h")).map(drop)
    })
}

/// The directory of perftest's programs. Debian's own are built without CUDA.
pub fn perftest(libcuda: &Path) -> Result<PathBuf> {
    let header = cuda_include()?.join("cuda.h");
    cached("perftest", "Building perftest with CUDA", |sh| {
        update_lists(sh)?;
        run(cmd!(sh, "apt-get source --tar-only perftest"))?;
        let (archive, jobs) = (sh.read_dir(".")?, jobs());
        run(cmd!(sh, "tar --strip-components=1 -xf {archive...}"))?;
        sh.set_var("LIBRARY_PATH", libcuda);
        sh.set_var("LD_LIBRARY_PATH", libcuda);
        run(cmd!(sh, "./autogen.sh"))?;
        run(cmd!(sh, "./configure CUDA_H_PATH={header}"))?;
        run(cmd!(sh, "make {jobs} {PERFTEST_PROGRAMS...}")).map(drop)
    })
}

/// rdma-core's source, configured as far as a provider needs.
pub fn rdma_core() -> Result<PathBuf> {
    cached("rdma-core", "Fetching the source of rdma-core", |sh| {
        update_lists(sh)?;
        run(cmd!(sh, "apt-get source --tar-only rdma-core"))?;
        let archive = sh.read_dir(".")?;
        run(cmd!(sh, "tar --strip-components=1 -xf {archive...}"))?;
        run(cmd!(
            sh,
            "cmake -GNinja -B build -DNO_MAN_PAGES=1 -DNO_PYVERBS=1"
        ))?;
        run(cmd!(sh, "ninja -C build kern-abi")).map(drop)
    })
}
