// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds the simulated parts, which are in `tests/sim`, and the guest's programs.

use crate::host::{Driver, Spec};
use crate::provision::{self, Kernel, NvidiaSource, PERFTEST_PROGRAMS};
use crate::task::{copy_sources, jobs, run, step, CACHE};
use anyhow::{ensure, Result};
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

/// The user-space side, which is the same for every kernel.
pub struct Programs {
    pub libcuda_dir: PathBuf,
    pub guest: PathBuf,
    pub others: Vec<PathBuf>,
    pub preload: PathBuf,
    /// A checkout in which `make tools` has run.
    pub checkout: PathBuf,
    /// Soft-RoCE's, able to register a dma-buf.
    pub provider: PathBuf,
}

impl Programs {
    pub fn build() -> Result<Self> {
        let sh = Shell::new()?;
        let sim = Path::new(CACHE).join("sim/user");
        let (libcuda_dir, include) = (sim.join("libcuda"), provision::cuda_include()?);
        step("Building the simulated libcuda and the scenarios", || {
            copy_sources("tests/sim", &sim)?;
            run(cmd!(sh, "make -C {libcuda_dir} CUDA_INCLUDE={include}"))?;
            run(cmd!(sh, "cargo build --locked --package guest").env("LIBRARY_PATH", &libcuda_dir))
        })?;

        let perftest = provision::perftest(&libcuda_dir)?;
        let mut others = PERFTEST_PROGRAMS
            .map(|program| perftest.join(program))
            .to_vec();
        others.extend(["cuda-facts", "preload-facts"].map(|name| libcuda_dir.join(name)));

        let (rdma_core, provider) = (provision::rdma_core()?, sim.join("provider.so"));
        let tools = Path::new(CACHE).join("checkouts/tools");
        step("Building the tools", || {
            run(cmd!(
                sh,
                "cc -O2 -shared -fPIC -I{rdma_core} -I{rdma_core}/build/include
                 -o {provider} {sim}/verbs/provider.c -libverbs"
            ))?;
            copy_sources(".", &tools)?;
            run(cmd!(sh, "make -C {tools} tools"))
        })?;
        let guest = Path::new(&sh.var("CARGO_TARGET_DIR")?).join("debug/guest");
        Ok(Self {
            libcuda_dir,
            guest,
            others,
            preload: tools.join("build/tools/librs_peermem_preload.so"),
            checkout: tools,
            provider,
        })
    }

    /// Runs `make` in the checkout.
    pub fn make(&self, arguments: &[&str]) -> Result<String> {
        let (sh, checkout) = (Shell::new()?, &self.checkout);
        run(cmd!(sh, "make -C {checkout} {arguments...}"))
    }

    /// The group and the name of each scenario.
    pub fn scenarios(&self) -> Result<Vec<(String, String)>> {
        let (sh, guest) = (Shell::new()?, &self.guest);
        let list = run(cmd!(sh, "{guest} list").env("LD_LIBRARY_PATH", &self.libcuda_dir))?;
        let pairs = list.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs
            .map(|(group, name)| (group.into(), name.into()))
            .collect())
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

        let (kdir, jobs) = (kernel.modules().join("build"), jobs());
        let make = |dir: &Path,
                    NvidiaSource {
                        dir: source,
                        version,
                    }: &NvidiaSource| {
            let dir = dir.to_owned();
            cmd!(
                sh,
                "make {jobs} -C {kdir} M={dir} CONFIG_DEBUG_INFO_BTF_MODULES=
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
        if spec.driver == Driver::Proprietary || nvidia.dir != debian.dir {
            let other = doubles.dir.join(format!("gpu-{}", spec.name()));
            copy_sources("tests/sim/gpu", &other)?;
            sh.write_file("bus.symvers", doubles.symvers_of("sim_bus")?)?;
            let symbols = format!("KBUILD_EXTRA_SYMBOLS={}/bus.symvers", doubles.dir.display());
            let licence = (spec.driver == Driver::Proprietary).then_some("SIM_PROPRIETARY=y");
            run(make(&other, nvidia).arg(symbols).args(licence))?;
            doubles.gpu = other.join("nvidia.ko");
        }
        Ok(doubles)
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
