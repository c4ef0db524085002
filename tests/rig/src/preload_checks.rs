// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks on the preload library that need no guest.

use crate::arch::Arch;
use crate::cache::{cached, updated};
use crate::kernel::Kernel;
use crate::provision;
use crate::spec::NEWEST;
use crate::{mirror, tools};
use anyhow::{ensure, Context, Result};
use check::command::{expect_all, run};
use check::{checks, Check};
use std::path::PathBuf;
use xshell::{cmd, Shell};

const CUDA: &str = "libcuda-gnu.so";

pub fn all() -> Vec<Check> {
    let mut checks = checks!(
        "preload",
        it_exports_only_ioctl_and_needs_only_libc,
        the_bindings_are_those_of_the_headers,
        each_providers_command_is_rewritten_as_the_kernel_declares,
        the_failures_of_other_nics_and_gpus_are_explained,
        another_ioctl_gains_no_system_call_lock_or_allocation
    );
    for (case, name) in [
        ("dlerror", "a_pending_dlerror_survives"),
        ("cancel", "a_cancelled_thread_gets_the_real_errno"),
        ("method", "a_method_that_the_kernel_lacks_is_not_sent_again"),
        ("response", "an_unmapped_response_is_not_written"),
        (
            "fork",
            "a_child_forked_among_failing_registrations_does_not_hang",
        ),
    ] {
        checks.push(Check::new(format!("preload/{name}"), move || {
            conducts_itself(case)
        }));
    }
    checks
}

fn it_exports_only_ioctl_and_needs_only_libc() -> Result<()> {
    let (sh, library) = (Shell::new()?, tools::preload(Arch::X86_64)?);
    let names = run(cmd!(
        sh,
        "nm --dynamic --defined-only --just-symbols {library}"
    ))?;
    ensure!(names == "ioctl\n", "{names}");
    let dynamic = run(cmd!(sh, "readelf --dynamic {library}"))?;
    let mut needed = dynamic.lines().filter(|line| line.contains("(NEEDED)"));
    ensure!(
        needed.all(|line| line.contains("[libc.so") || line.contains("[ld-linux")),
        "{dynamic}"
    );
    expect_all(&dynamic, &["soname: [librs_peermem_preload.so]"])
}

fn the_bindings_are_those_of_the_headers() -> Result<()> {
    let sh = Shell::new()?;
    for (name, headers) in [
        ("verbs", provision::verbs_include()?),
        ("libibverbs", "/usr/include".into()),
        ("cuda", provision::cuda_include()?),
    ] {
        let fresh = run(cmd!(sh, "scripts/bindings {name} {headers}"))?;
        run(cmd!(sh, "diff tools/bindings/src/{name}.rs -").stdin(fresh))?;
    }
    Ok(())
}

fn each_providers_command_is_rewritten_as_the_kernel_declares() -> Result<()> {
    for cuda in [CUDA, "libcuda-sysv.so"] {
        let found = over_the_mock("commands", &[cuda])?;
        ensure!(
            found == include_str!("../../sim/verbs/commands.txt"),
            "{found}"
        );
    }
    Ok(())
}

fn the_failures_of_other_nics_and_gpus_are_explained() -> Result<()> {
    let found = over_the_mock("causes", &[CUDA])?;
    let without_pid = |line| str::rsplit(line, "]: ").next();
    // Whether there is such a warning depends on this host's kernel and sysfs.
    let lines = found
        .lines()
        .filter(|line| !line.contains("the IOMMU may block"));
    let lines = lines.filter_map(without_pid);
    ensure!(
        lines.eq(include_str!("../../sim/verbs/causes.txt").lines()),
        "{found}"
    );
    Ok(())
}

fn another_ioctl_gains_no_system_call_lock_or_allocation() -> Result<()> {
    let found = over_the_mock("host-path", &[CUDA])?;
    let clean = "as_before=1 preloaded=1 system_calls=0 atomics=0 in_libc=0 in_loader=0";
    ensure!(found.matches(clean).count() == 2, "{found}");
    Ok(())
}

/// With and without a libcuda in the process.
fn conducts_itself(case: &str) -> Result<()> {
    for arguments in [&[case][..], &[case, CUDA]] {
        expect_all(
            &over_the_mock("conduct", arguments)?,
            &[" ok cuda_loaded=0"],
        )?;
    }
    Ok(())
}

/// Runs a program over the mocks of libibverbs and the kernel, with the library.
fn over_the_mock(program: &str, arguments: &[&str]) -> Result<String> {
    let title = "Building the mocks of libibverbs and the kernel";
    let dir = updated("sim/mocks", title, &["tests/sim"], |sh| {
        let (headers, methods) = (provision::verbs_include()?, declared_methods()?);
        mirror::for_building("tests/sim", &sh.current_dir())?;
        run(cmd!(
            sh,
            "make -C libcuda causes commands conduct host-path {CUDA} libcuda-sysv.so
             CUDA_INCLUDE=. KERNEL_INCLUDE={headers} METHODS={methods}"
        ))
        .map(drop)
    })?;
    let (sh, dir) = (Shell::new()?, dir.join("libcuda"));
    run(cmd!(sh, "{dir}/{program} {arguments...}")
        .env("LD_PRELOAD", tools::preload(Arch::X86_64)?)
        .env("LD_LIBRARY_PATH", &dir)
        .env("RS_PEERMEM_ROUTE", "cuda")
        .env("RS_PEERMEM_LOG", "0"))
}

/// The directory of `methods.h`, which has the kernel's declarations of what the library sends.
fn declared_methods() -> Result<PathBuf> {
    cached(
        "verbs-methods",
        "Reading the kernel's verbs methods",
        |sh| {
            Kernel::install(NEWEST.series)?;
            let source = format!("linux-source-{}", NEWEST.series);
            let files = [
                "core/uverbs_std_types_device.c",
                "core/uverbs_std_types_mr.c",
                "hw/mlx5/devx.c",
            ];
            let files = files.map(|file| format!("{source}/drivers/infiniband/{file}"));
            let text = run(cmd!(
                sh,
                "tar -xOf /usr/src/{source}.tar.xz --occurrence {files...}"
            ))?;
            let (opening, mut header) = ("DECLARE_UVERBS_NAMED_METHOD(", String::new());
            for method in [
                "UVERBS_METHOD_INVOKE_WRITE,",
                "UVERBS_METHOD_QUERY_MR,",
                "UVERBS_METHOD_REG_DMABUF_MR,",
                "UVERBS_METHOD_REG_MR,",
                "MLX5_IB_METHOD_DEVX_UMEM_REG,",
            ] {
                let mut declarations = text.split(opening).filter_map(|it| it.split(';').next());
                let found = declarations.find(|it| it.trim_start().starts_with(method));
                header += &format!("{opening}{};\n", found.context(method)?);
            }
            Ok(sh.write_file("methods.h", header)?)
        },
    )
}
