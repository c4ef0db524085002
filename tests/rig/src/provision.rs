// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fetches the real parts of the rig from Debian and PyPI, each once.

use crate::cache::{cached, lock};
use anyhow::{ensure, Context, Result};
use check::command::{jobs, run};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use xshell::{cmd, Cmd, Shell};

/// NVIDIA's own package of its headers.
const CUDA_WHEEL: &str = "nvidia-cuda-runtime-cu12==12.9.79";
pub const PERFTEST_PROGRAMS: [&str; 8] = [
    "ib_atomic_bw",
    "ib_atomic_lat",
    "ib_read_bw",
    "ib_read_lat",
    "ib_send_bw",
    "ib_send_lat",
    "ib_write_bw",
    "ib_write_lat",
];

pub const MMDEBSTRAP: &str = "debian-archive-keyring mmdebstrap";

/// Whether this run has read the mirror's lists since apt's sources last changed.
static HAS_LISTS: AtomicBool = AtomicBool::new(false);

/// Runs one of apt's programs with current lists, and no other beside it.
pub fn apt(command: Cmd<'_>) -> Result<String> {
    let (sh, _lock) = (Shell::new()?, lock("apt")?);
    if !HAS_LISTS.load(Ordering::Relaxed) {
        run(cmd!(sh, "apt-get update --error-on=any"))?;
        HAS_LISTS.store(true, Ordering::Relaxed);
    }
    run(command)
}

pub fn change_sources(change: impl FnOnce() -> Result<()>) -> Result<()> {
    let _lock = lock("apt")?;
    HAS_LISTS.store(false, Ordering::Relaxed);
    change()
}

/// Adds to the chroot what only some runs need.
pub fn install(packages: &str) -> Result<()> {
    let name = format!("packages/{}", packages.replace(' ', ","));
    cached(&name, &format!("Installing {packages}"), |sh| {
        apt_install(sh, packages)
    })
    .map(drop)
}

/// A kernel gets no initramfs, as the rig makes its own.
pub fn apt_install(sh: &Shell, packages: &str) -> Result<()> {
    let names = packages.split(' ');
    apt(cmd!(sh, "apt-get install -y {names...}").env("INITRD", "No"))?;
    apt(cmd!(sh, "apt-get clean")).map(drop)
}

/// The chroot's Debian mirror.
pub fn mirror() -> Result<String> {
    let sources = fs::read_to_string("/etc/apt/sources.list")?;
    let mirror = sources.split_whitespace().nth(1);
    Ok(mirror.context("sources.list is empty")?.to_owned())
}

/// Makes another release's packages available, but only to those who ask for them.
pub fn add_suite(sh: &Shell, suite: &str) -> Result<()> {
    let source = format!("deb {} {suite} main contrib non-free\n", mirror()?);
    let pin = format!("Package: *\nPin: release n={suite}\nPin-Priority: 50\n");
    change_sources(|| {
        sh.write_file(format!("/etc/apt/preferences.d/{suite}"), pin)?;
        Ok(sh.write_file(format!("/etc/apt/sources.list.d/{suite}.list"), source)?)
    })
}

/// The source of NVIDIA's driver, as Debian packages it.
#[derive(Clone)]
pub struct NvidiaSource {
    pub dir: PathBuf,
    pub version: String,
}

impl NvidiaSource {
    /// Debian 13's open one.
    pub fn fetch() -> Result<Self> {
        Self::in_package(cached(
            "nvidia",
            "Fetching the source of NVIDIA's driver",
            |sh| unpack(sh, "nvidia-open-kernel-dkms"),
        )?)
    }

    /// `package` is a name, a slash and a suite.
    pub fn of(package: &str) -> Result<Self> {
        let (name, suite) = package.split_once('/').context("no suite")?;
        Self::in_package(cached(
            &format!("{name}-{suite}"),
            &format!("Fetching {package}"),
            |sh| {
                if suite != "trixie" {
                    add_suite(sh, suite)?;
                }
                unpack(sh, package)
            },
        )?)
    }

    fn in_package(package: PathBuf) -> Result<Self> {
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

/// Into the shell's directory.
pub fn unpack(sh: &Shell, package: &str) -> Result<()> {
    let dir = sh.create_temp_dir()?;
    let (to, _download) = (sh.current_dir(), sh.push_dir(dir.path()));
    apt(cmd!(sh, "apt-get download {package}"))?;
    let deb = sh.read_dir(".")?;
    run(cmd!(sh, "dpkg-deb --extract {deb...} {to}")).map(drop)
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

/// A directory with only `rdma/` of the kernel's user-space headers. Debian 13's own lack a method.
pub fn verbs_include() -> Result<PathBuf> {
    cached(
        "verbs-include",
        "Fetching the kernel's RDMA headers",
        |sh| {
            unpack(sh, "linux-libc-dev/trixie-backports")?;
            run(cmd!(sh, "mv usr/include/rdma ."))?;
            Ok(sh.remove_path("usr")?)
        },
    )
}

/// The directory of perftest's programs. Debian's own are built without CUDA.
pub fn perftest(libcuda: &Path) -> Result<PathBuf> {
    cached("perftest-cuda", "Building perftest with CUDA", |sh| {
        install("autoconf automake libibumad-dev libpci-dev librdmacm-dev libtool")?;
        let header = cuda_include()?.join("cuda.h");
        apt(cmd!(sh, "apt-get source --tar-only perftest"))?;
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
        apt(cmd!(sh, "apt-get source --tar-only rdma-core"))?;
        let archive = sh.read_dir(".")?;
        run(cmd!(sh, "tar --strip-components=1 -xf {archive...}"))?;
        run(cmd!(
            sh,
            "cmake -GNinja -B build -DNO_MAN_PAGES=1 -DNO_PYVERBS=1"
        ))?;
        run(cmd!(sh, "ninja -C build kern-abi")).map(drop)
    })
}

/// The prefix that has `package`, and nothing that it depends on.
pub fn from_conda_forge(name: &str, package: &str) -> Result<PathBuf> {
    let dir = cached(
        name,
        &format!("Fetching {package} from conda-forge"),
        |sh| {
            let (micromamba, prefix) = (
                Path::new("/usr/local/bin/micromamba"),
                sh.current_dir().join("prefix"),
            );
            // Without one, the file is only an empty mount point from an earlier run.
            ensure!(
                micromamba.metadata().is_ok_and(|file| file.len() > 0),
                "put micromamba on this host's PATH"
            );
            run(cmd!(
                sh,
                "{micromamba} create --yes --no-deps --channel conda-forge --prefix {prefix}
             --ssl-verify /etc/ssl/certs/ca-certificates.crt {package}"
            ))
            .map(drop)
        },
    )?;
    Ok(dir.join("prefix"))
}
