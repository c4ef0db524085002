// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds the simulated kernel modules, which are in `tests/sim`.

use crate::cache::updated;
use crate::kernel::Kernel;
use crate::mirror;
use crate::provision::NvidiaSource;
use crate::real_driver;
use crate::spec::{Driver, Spec};
use crate::variant::Variant;
use anyhow::{ensure, Result};
use check::command::{jobs, run};
use std::path::PathBuf;
use xshell::{cmd, Cmd, Shell};

/// The simulated kernel modules for one kernel.
pub struct Doubles {
    dir: PathBuf,
    pub gpu: PathBuf,
    /// NVIDIA's nvidia-peermem, built for that GPU driver.
    pub control: PathBuf,
}

impl Doubles {
    /// The GPU driver is built from `nvidia`, and all else from Debian's source.
    pub fn build(kernel: &Kernel, spec: &Spec, nvidia: &NvidiaSource) -> Result<Self> {
        let (release, debian) = (&kernel.release, NvidiaSource::fetch()?);
        let title = format!("Building the simulated GPU, core and NIC for {release}");
        let dir = updated(&format!("sim/{release}"), &title, &["tests/sim"], |sh| {
            build_all(sh, kernel, &debian)
        })?;
        let mut doubles = Self {
            gpu: dir.join("gpu/nvidia.ko"),
            control: dir.join("control/nvidia-peermem.ko"),
            dir,
        };
        if spec.real_driver {
            let symvers = doubles.symvers_of("sim_bus")? + &doubles.symvers_of("sim_core")?;
            let built = real_driver::build(kernel, nvidia, &symvers)?;
            doubles.gpu = built.join("nvidia.ko");
            doubles.control = built.join("nvidia-peermem.ko");
        } else if spec.variant == Variant::Tegra
            || spec.driver == Driver::Proprietary
            || nvidia.dir != debian.dir
        {
            doubles.gpu = doubles.other_gpu(kernel, spec, nvidia)?;
        }
        Ok(doubles)
    }

    /// A double of another GPU driver than Debian's open one. It is built beside that one.
    fn other_gpu(&self, kernel: &Kernel, spec: &Spec, nvidia: &NvidiaSource) -> Result<PathBuf> {
        let (source, module) = match spec.variant {
            Variant::Tegra => ("tests/sim/tegra", "nvidia-p2p.ko"),
            _ => ("tests/sim/gpu", "nvidia.ko"),
        };
        let host = spec.name();
        let name = format!("sim/{}/gpu-{host}-{}", kernel.release, nvidia.version);
        let title = format!("Building the simulated GPU for {host}");
        let dir = updated(&name, &title, &["tests/sim"], |sh| {
            let dir = sh.current_dir();
            mirror::for_building(source, &dir)?;
            sh.write_file("bus.symvers", self.symvers_of("sim_bus")?)?;
            let symbols = format!("KBUILD_EXTRA_SYMBOLS={}/bus.symvers", dir.display());
            let licence = (spec.driver == Driver::Proprietary).then_some("SIM_PROPRIETARY=y");
            run(kbuild(sh, kernel, nvidia).arg(symbols).args(licence)).map(drop)
        })?;
        Ok(dir.join(module))
    }

    /// Only the real driver has it.
    pub fn bench(&self) -> PathBuf {
        self.gpu.with_file_name("sim_bench.ko")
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

/// In the shell's directory.
fn build_all(sh: &Shell, kernel: &Kernel, debian: &NvidiaSource) -> Result<()> {
    mirror::for_building("tests/sim", &sh.current_dir())?;
    let source = &debian.dir;
    run(cmd!(sh, "ln -sfn {source} nvidia-source"))?;
    run(cmd!(
        sh,
        "ln -sf {source}/nvidia-peermem/nvidia-peermem.c control/"
    ))?;
    let Some(rxe) = &kernel.rxe else {
        return run(kbuild(sh, kernel, debian)).map(drop);
    };

    run(cmd!(sh, "cp -a {rxe} nic/"))?;
    run(kbuild(sh, kernel, debian))?;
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
    Ok(())
}

/// Builds the modules in the shell's directory.
fn kbuild<'a>(sh: &'a Shell, kernel: &Kernel, nvidia: &NvidiaSource) -> Cmd<'a> {
    let (kdir, toolchain) = (kernel.modules().join("build"), kernel.toolchain);
    let (dir, jobs) = (sh.current_dir(), jobs());
    let (source, version) = (&nvidia.dir, &nvidia.version);
    cmd!(
        sh,
        "make {jobs} -C {kdir} M={dir} {toolchain...} CONFIG_DEBUG_INFO_BTF_MODULES=
         SIM_NVIDIA_SOURCE={source} SIM_NVIDIA_VERSION={version}"
    )
}
