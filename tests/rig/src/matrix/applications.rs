// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Other projects' programs, over NVIDIA's real nv-p2p code and with each backend.

use super::Cell;
use crate::arch::Arch;
use crate::cache::{cached, updated};
use crate::machine::{APPLICATIONS, TRANSLATED_APPLICATIONS};
use crate::spec::{REAL, REAL_WITHOUT_OFED};
use crate::{programs, provision, scenarios};
use anyhow::Result;
use check::command::run;
use xshell::{cmd, Shell};

/// The last release whose runtime API uses only the public functions of libcuda.
const CUDA_PYTHON: &str = "cuda-bindings==12.8.0";
/// The wheel without CUDA takes a GPU pointer as it takes any other.
const MOONCAKE: &str = "mooncake-transfer-engine-non-cuda==0.3.13";
const NIXL: &str = "nixl-cu12==1.5.1";
/// The objects of NCCL's static library that its InfiniBand transport needs.
const NCCL_OBJECTS: &str = "debug.o ibvsymbols.o ibvwrap.o net_ib.o param.o socket.o utils.o";
/// Debian's UCX has no CUDA, and PyPI's has no verbs.
const UCX: &str = "ucx=1.18.1=h990bcc0_2";

pub fn cells() -> Vec<Cell> {
    vec![
        Cell::new("program_pyverbs", "rdma-core's CUDA test", pyverbs),
        Cell::new("program_mooncake", "Mooncake's transfer engine", mooncake),
        Cell::new("program_nccl", "NCCL's InfiniBand transport", nccl),
        Cell::new("program_nixl", "NIXL", nixl),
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

fn nccl() -> Result<String> {
    let package = cached("nccl", "Fetching NCCL", |sh| {
        provision::unpack(sh, "libnccl-dev")?;
        let (library, objects) = (
            "usr/lib/x86_64-linux-gnu/libnccl_static.a",
            NCCL_OBJECTS.split(' '),
        );
        run(cmd!(sh, "ar x {library} {objects...}"))?;
        sh.remove_path(library)?;
        // nccl_net.h includes these, and the package lacks them.
        run(cmd!(
            sh,
            "touch usr/include/nccl_common.h usr/include/net_device.h"
        ))
        .map(drop)
    })?;
    let (libcuda, cuda) = (
        programs::libcuda_dir(Arch::X86_64)?,
        provision::cuda_include()?,
    );
    let sources = ["tests/guest/programs", "tests/sim/libcuda"];
    updated(
        "nccl-transport",
        "Linking NCCL's transport",
        &sources,
        |sh| {
            let objects = NCCL_OBJECTS.split(' ').map(|object| package.join(object));
            run(cmd!(
                sh,
                "cc -O2 -Wall -Werror -I{package}/usr/include -I{cuda} -I/src/tests/sim/libcuda
             -o nccl-transport /src/tests/guest/programs/nccl_transport.c {objects...}
             -L{libcuda} -lcuda -l:libcudart.so.12 -l:libstdc++.so.6"
            ))
            .map(drop)
        },
    )?;
    let scenario =
        scenarios::named("nccl_takes_gpu_pointers_only_with_the_module_and_moves_the_right_bytes")?;
    let machine = TRANSLATED_APPLICATIONS;
    machine.run(&machine.build(&REAL)?, &scenario)?;

    let version =
        Shell::new()?.read_file(package.join("usr/lib/x86_64-linux-gnu/pkgconfig/nccl.pc"))?;
    let version = version
        .lines()
        .find_map(|line| line.strip_prefix("Version: "))
        .unwrap_or_default();
    Ok(format!(
        "Ran, with the bytes checked | Debian's `libnccl-dev` {version}"
    ))
}

fn nixl() -> Result<String> {
    provision::install("python3-numpy")?;
    pip_install("nixl", NIXL)?;
    with_each_backend("nixl_moves_the_right_bytes_between_two_processes")?;
    Ok(format!("Ran, with the bytes checked | `{NIXL}`"))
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
