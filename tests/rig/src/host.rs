// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lays the doubles out as Debian's and OFED's packages would, and runs a user's `make`.

use crate::arch::Arch;
use crate::doubles::Doubles;
use crate::kernel::Kernel;
use crate::mirror;
use crate::provision::NvidiaSource;
use crate::task::{attempt, jobs, run, step, tail, CACHE};
use crate::variant::Variant;
use anyhow::{ensure, Result};
use std::fs;
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

const OFED: &str = "/usr/src/ofa_kernel";

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Open,
    Proprietary,
}

impl Driver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Proprietary => "proprietary",
        }
    }

    /// Debian's name for the driver's source directory and its module's file.
    pub fn package(self) -> &'static str {
        match self {
            Self::Open => "nvidia-current-open",
            Self::Proprietary => "nvidia-current",
        }
    }
}

/// A kind of host, and what a plain `make` should choose there.
#[derive(Clone, Copy)]
pub struct Spec {
    pub series: &'static str,
    /// A kernel built with lockdep and other checkers, in place of the stock one.
    pub debug: bool,
    pub driver: Driver,
    /// NVIDIA's own nv-p2p code, in place of the double.
    pub real_driver: bool,
    pub variant: Variant,
    pub runtime: &'static str,
}

impl Spec {
    /// Variants share it, and so the `core` that was compiled there.
    fn checkout_name(&self) -> String {
        let debug = if self.debug { "-debug" } else { "" };
        format!("{}{debug}-{}", self.series, self.driver.name())
    }

    /// A kernel built by gcc cannot have both KASAN and the kernel crate.
    pub fn has_kasan(&self) -> bool {
        self.debug && self.runtime == "freestanding"
    }

    pub fn arch(&self) -> Arch {
        match self.series.contains("arm64") {
            true => Arch::Arm64,
            false => Arch::X86_64,
        }
    }

    /// The name of the GPU driver's file.
    pub fn gpu_module(&self) -> &'static str {
        match self.variant {
            Variant::Tegra => "nvidia-p2p",
            _ => self.driver.package(),
        }
    }

    pub fn backend(&self) -> &'static str {
        match self.variant {
            Variant::NoOfed => "dma-buf",
            _ => "peer-memory",
        }
    }

    pub fn name(&self) -> String {
        let mut parts = vec![self.checkout_name()];
        parts.extend(self.real_driver.then(|| "real-driver".into()));
        parts.extend((self.variant != Variant::Debian).then(|| self.variant.name().into()));
        parts.join("-")
    }
}

/// The root, made into a host of some kind. There is one at a time.
pub struct Host {
    pub spec: Spec,
    pub kernel: Kernel,
    pub doubles: Doubles,
    /// The user's copy of the repository.
    pub checkout: PathBuf,
    pub nvidia: NvidiaSource,
}

impl Host {
    pub fn set_up(spec: &Spec) -> Result<Self> {
        Self::with_driver(spec, spec.variant.nvidia_source(&NvidiaSource::fetch()?)?)
    }

    /// The GPU driver's double is built from `nvidia`.
    pub fn with_driver(spec: &Spec, nvidia: NvidiaSource) -> Result<Self> {
        let (kernel, debian) = (
            match spec.debug {
                true => Kernel::build_debug(spec.series, spec.has_kasan()),
                false => Kernel::named(spec.series),
            }?,
            NvidiaSource::fetch()?,
        );
        let title = format!(
            "Building the simulated GPU, core and NIC for {}",
            kernel.release
        );
        let doubles = step(&title, || Doubles::build(&kernel, spec, &debian, &nvidia))?;
        let checkout = Path::new(CACHE)
            .join("checkouts")
            .join(spec.checkout_name());
        mirror::checkout(&checkout)?;

        let host = Self {
            spec: *spec,
            kernel,
            doubles,
            checkout,
            nvidia,
        };
        host.lay_out()?;
        let metadata = Path::new(CACHE)
            .join("home/.cache/rs-peermem/crate")
            .join(&host.kernel.release);
        if spec.runtime == "kernel-crate" && !spec.debug && !metadata.exists() {
            step("make crate-metadata (a few minutes, once)", || {
                host.make(&["crate-metadata"])
            })?;
        }
        Ok(host)
    }

    /// Installs the GPU driver and OFED, in place of whatever was there.
    pub fn lay_out(&self) -> Result<()> {
        let sh = Shell::new()?;
        let (package, version) = (self.spec.gpu_module(), &self.nvidia.version);
        self.remove_gpu_driver()?;
        let (source, gpu) = (&self.nvidia.dir, &self.doubles.gpu);
        run(match self.spec.variant {
            Variant::Tegra => {
                sh.create_dir("/usr/src/nvidia")?;
                cmd!(sh, "ln -s /src/tests/sim/tegra /usr/src/nvidia/nvidia-oot")
            }
            _ => cmd!(sh, "ln -s {source} /usr/src/{package}-{version}"),
        })?;
        let module = sh
            .create_dir(self.kernel.modules().join("updates/dkms"))?
            .join(format!("{package}.ko"));
        sh.copy_file(gpu, &module)?;
        run(cmd!(sh, "xz -0 --check=crc32 {module}"))?;

        self.remove_ofed()?;
        if self.spec.variant == Variant::NoOfed {
            return Ok(());
        }
        let ofed = Path::new(OFED)
            .join(self.spec.arch().name())
            .join(&self.kernel.release);
        sh.write_file(
            ofed.join("include/rdma/peer_mem.h"),
            self.spec.variant.core_header(&NvidiaSource::fetch()?)?,
        )?;
        Ok(sh.write_file(
            ofed.join("Module.symvers"),
            self.doubles.symvers_of("sim_core")?,
        )?)
    }

    pub fn remove_gpu_driver(&self) -> Result<()> {
        for entry in fs::read_dir("/usr/src")? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with("nvidia") {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(Shell::new()?.remove_path(self.kernel.modules().join("updates"))?)
    }

    pub fn remove_ofed(&self) -> Result<()> {
        Ok(Shell::new()?.remove_path(OFED)?)
    }

    /// Runs `make`, and returns whether it succeeded and all that it printed. The root runs no
    /// kernel of its own, which is the only reason for `KVER`.
    pub fn try_make(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let sh = Shell::new()?;
        sh.change_dir(&self.checkout);
        let (release, jobs) = (&self.kernel.release, jobs());
        // All checkouts share what cargo has compiled.
        attempt(
            cmd!(sh, "make {jobs} KVER={release} {arguments...}")
                .env("CARGO_TARGET_DIR", "/cache/target-make"),
        )
    }

    /// Runs `make`, which must succeed with no warning from any tool.
    pub fn make(&self, arguments: &[&str]) -> Result<String> {
        let (succeeded, output) = self.try_make(arguments)?;
        ensure!(succeeded, "make failed:\n{}", tail(&output, 120));
        if output.to_lowercase().contains("warning") {
            // Or else the next run would rebuild nothing, and pass.
            self.try_make(&["clean"])?;
            anyhow::bail!("make gave a warning:\n{}", tail(&output, 120));
        }
        Ok(output)
    }

    pub fn module(&self) -> PathBuf {
        self.checkout.join("rs_peermem.ko")
    }
}
