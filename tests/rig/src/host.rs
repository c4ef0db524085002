// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lays the doubles out as Debian's and OFED's packages would, and runs a user's `make`.

use crate::cache::{cached, updated};
use crate::doubles::Doubles;
use crate::kernel::{self, Kernel};
use crate::provision::{self, NvidiaSource};
use crate::spec::Spec;
use crate::variant::Variant;
use crate::{mirror, tools};
use anyhow::{ensure, Result};
use check::command::{attempt, jobs, run, tail};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use xshell::{cmd, Cmd, Shell, TempDir};

const OFED: &str = "usr/src/ofa_kernel";
/// What `make` reads, besides conftest itself. The doubles stand for the GPU driver and OFED.
const SOURCES: [&str; 7] = [
    "Kbuild",
    "Makefile",
    "conftest/probes",
    "include",
    "rust",
    "scripts",
    "tests/sim",
];
/// Runs its arguments with the files under `$0` laid over the chroot's.
const OVERLAY: &str = r#"for dir in /usr/src /usr/lib/modules; do
    mount -t overlay -o "lowerdir=$0$dir:$dir" host $dir
done
exec "$@""#;

/// A simulated host, with a checkout.
pub struct Host {
    pub spec: Spec,
    pub kernel: Kernel,
    pub doubles: Doubles,
    /// The user's copy of the repository.
    pub checkout: PathBuf,
    pub nvidia: NvidiaSource,
}

impl Host {
    /// A host on which `make arguments` has succeeded. All callers share its checkout, so none may
    /// write there.
    pub fn built(spec: &Spec, arguments: &[&str]) -> Result<Self> {
        let (name, conftest) = (spec.name(), tools::conftest()?);
        let name = [&[&*name], arguments].concat().join(" ");
        let conftest = conftest.to_string_lossy();
        let mut host = Self::provision(spec, spec.nvidia_source()?)?;
        let dir = updated(
            &format!("hosts/{}", name.replace(' ', "-")),
            &format!("Building rs_peermem for {name}"),
            &[&SOURCES[..], &[&conftest]].concat(),
            |sh| {
                let scratch = Scratch::new(spec)?;
                let checkout = &scratch.checkout;
                sh.write_file(checkout.join("make.log"), scratch.make(arguments)?)?;
                sh.remove_path("checkout")?;
                run(cmd!(sh, "cp -a {checkout} checkout")).map(drop)
            },
        )?;
        host.checkout = dir.join("checkout");
        Ok(host)
    }

    /// It has no checkout yet. The GPU driver's double is built from `nvidia`.
    fn provision(spec: &Spec, nvidia: NvidiaSource) -> Result<Self> {
        let kernel = match spec.debug {
            true => Kernel::build_debug(spec.series, spec.has_kasan()),
            false => Kernel::named(spec.series),
        }?;
        Ok(Self {
            spec: *spec,
            doubles: Doubles::build(&kernel, spec, &nvidia)?,
            kernel,
            checkout: PathBuf::new(),
            nvidia,
        })
    }

    /// What `make` printed for [`Self::built`].
    pub fn make_log(&self) -> Result<String> {
        Ok(Shell::new()?.read_file(self.checkout.join("make.log"))?)
    }

    pub fn module(&self) -> PathBuf {
        self.checkout.join("rs_peermem.ko")
    }
}

/// A host with a clean checkout, which its one user may change. It ends with this value.
pub struct Scratch {
    host: Host,
    /// With `None`, `make` has cargo build it.
    pub conftest: Option<PathBuf>,
    dir: TempDir,
}

impl Deref for Scratch {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Scratch {
    pub fn new(spec: &Spec) -> Result<Self> {
        Self::with_driver(spec, spec.nvidia_source()?)
    }

    /// The GPU driver's double is built from `nvidia`.
    pub fn with_driver(spec: &Spec, nvidia: NvidiaSource) -> Result<Self> {
        let (mut host, dir) = (
            Host::provision(spec, nvidia)?,
            Shell::new()?.create_temp_dir()?,
        );
        host.checkout = dir.path().join("checkout");
        mirror::checkout(&host.checkout)?;
        let scratch = Self {
            host,
            conftest: Some(tools::conftest()?),
            dir,
        };
        scratch.install_gpu_driver()?;
        if spec.variant != Variant::NoOfed {
            scratch.install_ofed()?;
        }
        if spec.runtime == "kernel-crate" && !spec.debug {
            let name = format!("crate-metadata-{}", scratch.kernel.release);
            cached(&name, "make crate-metadata (a few minutes, once)", |_| {
                provision::install(kernel::BUILD_TOOLS)?;
                scratch.make(&["crate-metadata"]).map(drop)
            })?;
        }
        Ok(scratch)
    }

    /// Where this host keeps its own file `path`, which is in `usr/src` or `usr/lib/modules`.
    pub fn own(&self, path: &str) -> PathBuf {
        self.dir.path().join(path)
    }

    pub fn ofed_dir(&self) -> PathBuf {
        self.own(OFED)
    }

    pub fn gpu_module_file(&self) -> PathBuf {
        let (release, name) = (&self.kernel.release, self.spec.gpu_module());
        self.own(&format!(
            "usr/lib/modules/{release}/updates/dkms/{name}.ko.xz"
        ))
    }

    fn gpu_source_link(&self) -> PathBuf {
        let (name, version) = (self.spec.gpu_module(), &self.nvidia.version);
        match self.spec.variant {
            Variant::Tegra => self.own("usr/src/nvidia/nvidia-oot"),
            _ => self.own(&format!("usr/src/{name}-{version}")),
        }
    }

    fn install_gpu_driver(&self) -> Result<()> {
        let (sh, link) = (Shell::new()?, self.gpu_source_link());
        let source = match self.spec.variant {
            Variant::Tegra => Path::new("/src/tests/sim/tegra"),
            _ => &self.nvidia.dir,
        };
        sh.create_dir(link.with_file_name(""))?;
        run(cmd!(sh, "ln -s {source} {link}"))?;
        let (gpu, module) = (&self.doubles.gpu, self.gpu_module_file().with_extension(""));
        run(cmd!(sh, "install -D -m 644 {gpu} {module}"))?;
        run(cmd!(sh, "xz -0 --check=crc32 {module}")).map(drop)
    }

    fn install_ofed(&self) -> Result<()> {
        let sh = Shell::new()?;
        let dir = self.ofed_dir().join(self.spec.arch().name());
        let dir = dir.join(&self.kernel.release);
        let header = self.spec.variant.core_header(&NvidiaSource::fetch()?)?;
        sh.write_file(dir.join("include/rdma/peer_mem.h"), header)?;
        let symvers = self.doubles.symvers_of("sim_core")?;
        Ok(sh.write_file(dir.join("Module.symvers"), symvers)?)
    }

    pub fn remove_gpu_driver(&self) -> Result<()> {
        let sh = Shell::new()?;
        sh.remove_path(self.gpu_source_link())?;
        Ok(sh.remove_path(self.gpu_module_file())?)
    }

    pub fn remove_ofed(&self) -> Result<()> {
        Ok(Shell::new()?.remove_path(self.ofed_dir())?)
    }

    /// Runs `program` on this host: in a mount namespace that has its GPU driver and its OFED.
    pub fn command<'a>(&self, sh: &'a Shell, program: &str) -> Cmd<'a> {
        let files = self.dir.path();
        cmd!(sh, "unshare --mount sh -ec {OVERLAY} {files} {program}")
    }

    /// Runs `make`, and returns whether it succeeded and all that it printed. The chroot runs no
    /// kernel of its own, which is the only reason for `KVER`.
    pub fn try_make(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let sh = Shell::new()?;
        sh.change_dir(&self.checkout);
        sh.set_var("PATH", format!("/src/tests/rig/bin:{}", sh.var("PATH")?));
        let make = self
            .command(&sh, "make")
            .args([jobs(), format!("KVER={}", self.kernel.release)]);
        let conftest = self.conftest.iter().map(|file| ("CONFTEST", file));
        attempt(make.args(arguments).envs(conftest))
    }

    /// Runs `make`, which must succeed with no warning from any tool.
    pub fn make(&self, arguments: &[&str]) -> Result<String> {
        let (succeeded, output) = self.try_make(arguments)?;
        ensure!(succeeded, "make failed:\n{}", tail(&output, 120));
        ensure!(
            !output.to_lowercase().contains("warning"),
            "make gave a warning:\n{}",
            tail(&output, 120)
        );
        Ok(output)
    }
}
