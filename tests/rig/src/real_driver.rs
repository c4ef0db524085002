// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds a GPU driver whose nv-p2p is NVIDIA's own code, from Debian's package.

use crate::cache::updated;
use crate::kernel::Kernel;
use crate::mirror;
use crate::provision::NvidiaSource;
use anyhow::Result;
use check::command::{jobs, run};
use std::path::PathBuf;
use xshell::cmd;

/// Returns the directory of `nvidia.ko` and `nvidia-peermem.ko`. `symvers` has what they import
/// from the doubles. The first build runs NVIDIA's conftest, which takes minutes.
pub fn build(kernel: &Kernel, nvidia: &NvidiaSource, symvers: &str) -> Result<PathBuf> {
    let (release, source) = (&kernel.release, &nvidia.dir);
    let name = format!("real-driver/{}-{release}", nvidia.version);
    let title = format!("Building NVIDIA's own nv-p2p code for {release}");
    updated(&name, &title, &["tests/sim"], |sh| {
        let (dir, jobs) = (sh.current_dir(), jobs());
        run(cmd!(
            sh,
            "cp --force --recursive --symbolic-link {source}/. ."
        ))?;
        run(cmd!(sh, "ln -sfn sim/rm rm"))?;
        let tests = run(cmd!(sh, "grep ^NV_CONFTEST_.*_TESTS nvidia/nvidia.Kbuild"))?;
        sh.write_file("compile-tests.mk", tests)?;
        mirror::for_building("tests/sim", &dir.join("sim"))?;
        sh.write_file("doubles.symvers", symvers)?;
        run(cmd!(
            sh,
            "make {jobs} modules KERNEL_UNAME={release} NV_KERNEL_MODULES=rm
             KBUILD_EXTRA_SYMBOLS={dir}/doubles.symvers CONFIG_DEBUG_INFO_BTF_MODULES="
        ))
        .map(drop)
    })
}
