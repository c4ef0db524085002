// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds the simulated parts, which are in `tests/sim`, and the guest's programs.

use crate::arch::Arch;
use crate::host::{Driver, Spec};
use crate::kernel::Kernel;
use crate::provision::{self, NvidiaSource, PERFTEST_PROGRAMS};
use crate::task::{copy_sources, jobs, run, step, CACHE};
use crate::variant::Variant;
use anyhow::{ensure, Result};
use std::path::{Path, PathBuf};
use xshell::{cmd, Cmd, Shell};

/// The user-space side, which is the same for every kernel of an architecture.
pub struct Programs {
    pub arch: Arch,
    pub libcuda_dir: PathBuf,
    pub guest: PathBuf,
    pub others: Vec<PathBuf>,
    pub preload: PathBuf,
    /// A checkout in which `make tools` has run.
    pub checkout: PathBuf,
    /// Soft-RoCE's, able to register a dma-buf. Only x86-64 has that NIC, and perftest.
    pub provider: Option<PathBuf>,
}

impl Programs {
    pub fn build(arch: Arch) -> Result<Self> {
        arch.install_tools()?;
        let (sh, include) = (Shell::new()?, provision::cuda_include()?);
        let suffix = arch.rust_target().map_or("", |_| "-arm64");
        let sim = Path::new(CACHE).join(format!("sim/user{suffix}"));
        let (libcuda_dir, checkout) = (
            sim.join("libcuda"),
            Path::new(CACHE).join(format!("checkouts/tools{suffix}")),
        );
        let target = Path::new(&sh.var("CARGO_TARGET_DIR")?).join(arch.rust_target().unwrap_or(""));
        let mut programs = Self {
            arch,
            guest: target.join("debug/guest"),
            others: ["cuda-facts", "preload-facts"]
                .map(|name| libcuda_dir.join(name))
                .into(),
            preload: checkout.join("build/tools/librs_peermem_preload.so"),
            libcuda_dir,
            checkout,
            provider: None,
        };

        let libcuda_dir = &programs.libcuda_dir;
        step("Building the simulated libcuda and the scenarios", || {
            copy_sources("tests/sim", &sim)?;
            run(programs.cross(cmd!(sh, "make -C {libcuda_dir} CUDA_INCLUDE={include}")))?;
            let cargo = cmd!(
                sh,
                "cargo rustc --locked --package guest -- -L{libcuda_dir}"
            );
            run(programs.cross(cargo))
        })?;
        step("Building the tools", || {
            copy_sources(".", &programs.checkout)?;
            programs.make(&["tools"])
        })?;

        if arch == Arch::X86_64 {
            let (perftest, rdma_core) =
                (provision::perftest(libcuda_dir)?, provision::rdma_core()?);
            programs
                .others
                .extend(PERFTEST_PROGRAMS.map(|program| perftest.join(program)));
            let provider = &*programs.provider.insert(sim.join("provider.so"));
            run(cmd!(
                sh,
                "cc -O2 -shared -fPIC -I{rdma_core} -I{rdma_core}/build/include
                 -o {provider} {sim}/verbs/provider.c -libverbs"
            ))?;
        }
        Ok(programs)
    }

    /// Gives `command` the variables of a cross build, if this is one.
    fn cross<'a>(&self, command: Cmd<'a>) -> Cmd<'a> {
        let (Some(target), gcc) = (self.arch.rust_target(), self.arch.tool("gcc")) else {
            return command;
        };
        command.envs([
            ("CARGO_BUILD_TARGET", target),
            ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &gcc),
            ("CC", &gcc),
        ])
    }

    /// Runs `make` in the checkout.
    pub fn make(&self, arguments: &[&str]) -> Result<String> {
        let (sh, checkout) = (Shell::new()?, &self.checkout);
        run(self.cross(cmd!(sh, "make -C {checkout} {arguments...}")))
    }

    /// The scenarios of some groups.
    pub fn scenarios_of(&self, groups: &str) -> Result<Vec<String>> {
        let (sh, guest) = (Shell::new()?, &self.guest);
        let list = run(cmd!(sh, "{guest} list").env("LD_LIBRARY_PATH", &self.libcuda_dir))?;
        let pairs = list.lines().filter_map(|line| line.split_once(' '));
        for wanted in groups.split_whitespace() {
            let exists = pairs.clone().any(|(group, _)| group == wanted);
            ensure!(exists, "the guest has no group {wanted}");
        }
        let wanted = pairs.filter(|(group, _)| groups.split(' ').any(|it| it == *group));
        Ok(wanted.map(|(_, name)| name.into()).collect())
    }
}

/// The simulated kernel modules for one kernel.
pub struct Doubles {
    dir: PathBuf,
    pub gpu: PathBuf,
}

impl Doubles {
    /// The GPU driver is built from `nvidia`, and all else from Debian's source.
    pub fn build(
        kernel: &Kernel,
        spec: &Spec,
        debian: &NvidiaSource,
        nvidia: &NvidiaSource,
    ) -> Result<Self> {
        let sh = Shell::new()?;
        let dir = Path::new(CACHE).join("sim").join(&kernel.release);
        copy_sources("tests/sim", &dir)?;
        sh.change_dir(&dir);
        let source = &debian.dir;
        run(cmd!(sh, "ln -sfn {source} nvidia-source"))?;
        run(cmd!(
            sh,
            "ln -sf {source}/nvidia-peermem/nvidia-peermem.c control/"
        ))?;
        if let Some(rxe) = &kernel.rxe {
            run(cmd!(sh, "cp -a {rxe} nic/"))?;
        }

        let (kdir, jobs, toolchain) = (kernel.modules().join("build"), jobs(), kernel.toolchain);
        let make = |dir: &Path,
                    NvidiaSource {
                        dir: source,
                        version,
                    }: &NvidiaSource| {
            let dir = dir.to_owned();
            cmd!(
                sh,
                "make {jobs} -C {kdir} M={dir} {toolchain...} CONFIG_DEBUG_INFO_BTF_MODULES=
                 SIM_NVIDIA_SOURCE={source} SIM_NVIDIA_VERSION={version}"
            )
        };
        run(make(&dir, debian))?;
        if kernel.rxe.is_some() {
            let hooked = run(cmd!(
                sh,
                "nm --undefined-only nic/rxe/rxe_mr.o nic/rxe/rxe_verbs.o"
            ))?;
            for hook in [
                "umem_get",
                "umem_release",
                "kmap",
                "kunmap",
                "register_device",
            ] {
                let hook = format!("sim_{hook}");
                ensure!(
                    hooked.contains(&hook),
                    "this kernel's soft-RoCE does not reach {hook}"
                );
            }
        }

        let mut doubles = Self {
            gpu: dir.join("gpu/nvidia.ko"),
            dir,
        };
        let is_tegra = spec.variant == Variant::Tegra;
        if is_tegra || spec.driver == Driver::Proprietary || nvidia.dir != debian.dir {
            let other = doubles.dir.join(format!("gpu-{}", spec.name()));
            let (source, module) = match is_tegra {
                true => ("tests/sim/tegra", "nvidia-p2p.ko"),
                false => ("tests/sim/gpu", "nvidia.ko"),
            };
            copy_sources(source, &other)?;
            sh.write_file("bus.symvers", doubles.symvers_of("sim_bus")?)?;
            let symbols = format!("KBUILD_EXTRA_SYMBOLS={}/bus.symvers", doubles.dir.display());
            let licence = (spec.driver == Driver::Proprietary).then_some("SIM_PROPRIETARY=y");
            run(make(&other, nvidia).arg(symbols).args(licence))?;
            doubles.gpu = other.join(module);
        }
        Ok(doubles)
    }

    pub fn bench(&self) -> PathBuf {
        self.dir.join("bench/sim_bench.ko")
    }

    pub fn control(&self) -> PathBuf {
        self.dir.join("control/nvidia-peermem.ko")
    }

    pub fn core(&self) -> PathBuf {
        self.dir.join("core/sim_core.ko")
    }

    /// The NIC, and the rig's instruments.
    pub fn others(&self) -> impl Iterator<Item = PathBuf> + '_ {
        let paths = [
            "bus/sim_bus.ko",
            "importer/sim_importer.ko",
            "nic/rdma_rxe.ko",
            "heap/sim_heap.ko",
        ];
        paths
            .into_iter()
            .map(|path| self.dir.join(path))
            .filter(|path| path.exists())
    }

    /// The lines of `Module.symvers` that are one module's.
    pub fn symvers_of(&self, module: &str) -> Result<String> {
        let all = std::fs::read_to_string(self.dir.join("Module.symvers"))?;
        Ok(all
            .split_inclusive('\n')
            .filter(|line| line.contains(&format!("/{module}\t")))
            .collect())
    }
}
