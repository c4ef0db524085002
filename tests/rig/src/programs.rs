// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest's user space, which is the same for every kernel of an architecture.

use crate::arch::Arch;
use crate::cache::updated;
use crate::groups::Part;
use crate::provision::{self, PERFTEST_PROGRAMS};
use crate::{mirror, verbs_copies};
use anyhow::Result;
use check::command::{jobs, run};
use std::path::{Path, PathBuf};
use xshell::cmd;

const BESIDE_LIBCUDA: [&str; 5] = [
    "application-facts",
    "cuda-facts",
    "preload-facts",
    "verbs-callers",
    "vmm-facts",
];

pub struct Programs {
    pub arch: Arch,
    pub libcuda_dir: PathBuf,
    pub guest: PathBuf,
    pub others: Vec<PathBuf>,
    /// Those that programs open by themselves.
    pub libraries: Vec<PathBuf>,
    /// Soft-RoCE's, able to register a dma-buf. Only x86-64 has that NIC.
    pub provider: Option<PathBuf>,
}

impl Programs {
    /// What every guest has, and the programs among `parts`.
    pub fn get(arch: Arch, parts: &[Part]) -> Result<Self> {
        let libcuda_dir = libcuda_dir(arch)?;
        let mut others = Vec::from(BESIDE_LIBCUDA.map(|name| libcuda_dir.join(name)));
        if parts.contains(&Part::Perftest) {
            let perftest = provision::perftest(&libcuda_dir)?;
            others.extend(PERFTEST_PROGRAMS.map(|program| perftest.join(program)));
        }
        let mut libraries = vec![libcuda_dir.join("libnvidia-ml.so.1")];
        if parts.contains(&Part::VerbsCopies) {
            libraries.extend(verbs_copies::all()?);
        }
        Ok(Self {
            arch,
            libcuda_dir,
            guest: guest(arch)?,
            others,
            libraries,
            provider: (arch == Arch::X86_64).then(provider).transpose()?,
        })
    }
}

/// The directory of the simulated libraries, and of the programs that record their answers.
pub fn libcuda_dir(arch: Arch) -> Result<PathBuf> {
    let name = format!("sim/user{}", arch.suffix());
    let title = "Building the simulated libcuda";
    let dir = updated(&name, title, &["tests/sim"], |sh| {
        arch.install_tools()?;
        let (cuda, kernel) = (provision::cuda_include()?, provision::verbs_include()?);
        mirror::for_building("tests/sim", &sh.current_dir())?;
        let make = cmd!(
            sh,
            "make -C libcuda CUDA_INCLUDE={cuda} KERNEL_INCLUDE={kernel}"
        );
        run(arch.cross(make.arg(jobs()))).map(drop)
    })?;
    Ok(dir.join("libcuda"))
}

/// The program that has the scenarios.
pub fn guest(arch: Arch) -> Result<PathBuf> {
    let (name, libcuda) = (format!("guest{}", arch.suffix()), libcuda_dir(arch)?);
    let sources = [
        "Cargo.lock",
        "Cargo.toml",
        "include",
        "tests/guest",
        "tests/sim",
    ];
    let dir = updated(&name, "Building the scenarios", &sources, |sh| {
        run(arch.cross(cmd!(
            sh,
            "cargo rustc --locked --manifest-path /src/Cargo.toml --package guest -- -L{libcuda}"
        )))?;
        let target = Path::new(&sh.var("CARGO_TARGET_DIR")?).join(arch.rust_target().unwrap_or(""));
        Ok(sh.copy_file(target.join("debug/guest"), ".")?)
    })?;
    Ok(dir.join("guest"))
}

fn provider() -> Result<PathBuf> {
    let title = "Building soft-RoCE's provider";
    let dir = updated("provider", title, &["tests/sim"], |sh| {
        let rdma_core = provision::rdma_core()?;
        run(cmd!(
            sh,
            "cc -O2 -shared -fPIC -I{rdma_core} -I{rdma_core}/build/include
             -o provider.so /src/tests/sim/verbs/provider.c -libverbs"
        ))
        .map(drop)
    })?;
    Ok(dir.join("provider.so"))
}
