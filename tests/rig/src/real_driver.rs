// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds a GPU driver whose nv-p2p is NVIDIA's own code, from Debian's package.
//!
//! NVIDIA's own Makefile and conftest build `nv-p2p.c` and `nv-dma.c` over the model of RM in
//! `tests/sim/rm`. A forced header adds pause points and counters, and changes no result. Unlike
//! the double, this code notices little misuse, cannot falsify a table, has no coherent GPU, and
//! uses freed memory if a free comes inside its map. It does not compile for Linux 7.3, which has
//! no `dma_map_ops.map_resource`.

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
