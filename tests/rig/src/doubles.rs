// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds the simulated parts, which are in `tests/sim`, and the guest's programs.

use crate::host::Driver;
use crate::provision::{self, Kernel, NvidiaSource, PERFTEST_PROGRAMS};
use crate::task::{copy_sources, jobs, run, step, CACHE};
use anyhow::{ensure, Result};
use conftest::ModuleFile;
use std::path::{Path, PathBuf};
use xshell::{cmd, Shell};

/// The user-space side, which is the same for every kernel.
pub struct Programs {
    pub libcuda_dir: PathBuf,
    pub guest: PathBuf,
    pub others: Vec<PathBuf>,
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
        others.push(libcuda_dir.join("cuda-facts"));
        let guest = Path::new(&sh.var("CARGO_TARGET_DIR")?).join("debug/guest");
        Ok(Self {
            libcuda_dir,
            guest,
            others,
        })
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
}

impl Doubles {
    pub fn build(kernel: &Kernel, nvidia: &NvidiaSource) -> Result<Self> {
        let sh = Shell::new()?;
        let dir = Path::new(CACHE).join("sim").join(&kernel.release);
        copy_sources("tests/sim", &dir)?;
        copy_sources("tests/sim/gpu", &dir.join("proprietary"))?;
        sh.change_dir(&dir);
        let (source, rxe) = (&nvidia.dir, &kernel.rxe);
        run(cmd!(sh, "ln -sfn {source} nvidia-source"))?;
        run(cmd!(
            sh,
            "ln -sf {source}/nvidia-peermem/nvidia-peermem.c control/"
        ))?;
        run(cmd!(sh, "cp -a {rxe} nic/"))?;

        let (kdir, version, jobs) = (kernel.modules().join("build"), &nvidia.version, jobs());
        let make = || {
            cmd!(
                sh,
                "make {jobs} -C {kdir} SIM_NVIDIA_VERSION={version} CONFIG_DEBUG_INFO_BTF_MODULES="
            )
        };
        let with_dir = |dir: &Path| make().arg(format!("M={}", dir.display()));
        run(with_dir(&dir))?;
        run(with_dir(&dir.join("proprietary")).arg("SIM_PROPRIETARY=y"))?;

        let hooked = run(cmd!(sh, "nm --undefined-only nic/rxe/rxe_mr.o"))?;
        for hook in ["sim_umem_get", "sim_umem_release", "sim_kmap", "sim_kunmap"] {
            ensure!(
                hooked.contains(hook),
                "this kernel's rxe_mr.c does not reach {hook}"
            );
        }
        let doubles = Self { dir };
        let licence = ModuleFile::read(&doubles.gpu(Driver::Proprietary))?;
        ensure!(
            licence.info("license") == Some("NVIDIA"),
            "the proprietary double is not"
        );
        Ok(doubles)
    }

    pub fn gpu(&self, driver: Driver) -> PathBuf {
        self.dir.join(match driver {
            Driver::Open => "gpu/nvidia.ko",
            Driver::Proprietary => "proprietary/nvidia.ko",
        })
    }

    pub fn control(&self) -> PathBuf {
        self.dir.join("control/nvidia-peermem.ko")
    }

    /// The modules that stand where OFED's would, and the watch on memory.
    pub fn others(&self) -> [PathBuf; 3] {
        ["core/sim_core.ko", "nic/rdma_rxe.ko", "heap/sim_heap.ko"].map(|path| self.dir.join(path))
    }

    /// What OFED would leave in its `Module.symvers`.
    pub fn core_symvers(&self) -> Result<String> {
        let all = std::fs::read_to_string(self.dir.join("Module.symvers"))?;
        Ok(all
            .split_inclusive('\n')
            .filter(|line| line.contains("/sim_core\t"))
            .collect())
    }
}
