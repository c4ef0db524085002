// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Other projects' programs, over NVIDIA's real nv-p2p code and with each backend.

use super::Cell;
use crate::cache::cached;
use crate::machine::APPLICATIONS;
use crate::provision;
use crate::scenarios;
use crate::spec::{REAL, REAL_WITHOUT_OFED};
use anyhow::Result;
use check::command::run;
use xshell::{cmd, Shell};

/// The last release whose runtime API uses only the public functions of libcuda.
const CUDA_PYTHON: &str = "cuda-bindings==12.8.0";
/// The wheel without CUDA takes a GPU pointer as it takes any other.
const MOONCAKE: &str = "mooncake-transfer-engine-non-cuda==0.3.13";
/// Debian's UCX has no CUDA, and PyPI's has no verbs.
const UCX: &str = "ucx=1.18.1=h990bcc0_2";

pub fn cells() -> Vec<Cell> {
    vec![
        Cell::new("program_pyverbs", "rdma-core's CUDA test", pyverbs),
        Cell::new("program_mooncake", "Mooncake's transfer engine", mooncake),
        Cell::new("program_ucx", "UCX's `ucx_perftest`", ucx),
    ]
}

fn pyverbs() -> Result<String> {
    provision::install("python3-pyverbs")?;
    provision::rdma_core()?;
    pip_install("cuda-python", CUDA_PYTHON)?;
    with_each_backend("pyverbs_passes_rdma_cores_cuda_test")?;
    let sh = Shell::new()?;
    let package = run(cmd!(sh, "dpkg-query --show python3-pyverbs"))?;
    let package = package.split_whitespace().last().unwrap_or_default();
    Ok(format!(
        "Ran, with the bytes checked | pyverbs {package}, `{CUDA_PYTHON}`"
    ))
}

fn mooncake() -> Result<String> {
    provision::install("libcurl4t64 libnuma1")?;
    pip_install("mooncake", MOONCAKE)?;
    with_each_backend("mooncake_moves_the_right_bytes_between_two_processes")?;
    Ok(format!("Ran, with the bytes checked | `{MOONCAKE}`"))
}

/// Without its dependencies, it uses the guest's rdma-core.
fn ucx() -> Result<String> {
    provision::from_conda_forge("ucx", UCX)?;
    with_each_backend("ucx_perftest_passes_on_cuda_memory")?;
    Ok(format!("Ran | conda-forge's `{UCX}`"))
}

fn pip_install(dir: &str, package: &str) -> Result<()> {
    cached(dir, &format!("Fetching {package}"), |sh| {
        run(cmd!(
            sh,
            "pip install --no-deps --only-binary=:all: --target . {package}"
        ))
        .map(drop)
    })
    .map(drop)
}

fn with_each_backend(scenario: &str) -> Result<()> {
    for spec in [REAL, REAL_WITHOUT_OFED] {
        APPLICATIONS.run(&APPLICATIONS.build(&spec)?, &scenarios::named(scenario)?)?;
    }
    Ok(())
}
