// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds a GPU driver whose nv-p2p is NVIDIA's own code, from Debian's package.

use crate::kernel::Kernel;
use crate::mirror;
use crate::provision::NvidiaSource;
use crate::task::{cached, jobs, run};
use anyhow::Result;
use std::path::PathBuf;
use xshell::{cmd, Shell};

/// These have the double falsify a result, or survive a use after free that hangs the real driver.
pub const NEED_THE_DOUBLE: [&str; 5] = [
    "an_unmap_that_fails_is_recorded_and_ends_with_the_pin",
    "nvidia_peermem_ignores_a_free_before_the_mapping_is_recorded",
    "nvidia_peermem_unmaps_what_the_callback_has_freed",
    "tables_of_an_unknown_kind_are_refused",
    "the_byte_check_notices_addresses_that_are_off_by_a_page",
];

/// Returns the directory of `nvidia.ko` and `nvidia-peermem.ko`. `symvers` has what they import
/// from the doubles. The first build runs NVIDIA's conftest, which takes minutes.
pub fn build(kernel: &Kernel, nvidia: &NvidiaSource, symvers: &str) -> Result<PathBuf> {
    let (release, source) = (&kernel.release, &nvidia.dir);
    let name = format!("real-driver/{}-{release}", nvidia.version);
    let dir = cached(&name, "(with NVIDIA's own nv-p2p code)", |sh| {
        run(cmd!(sh, "cp --recursive --symbolic-link {source}/. ."))?;
        run(cmd!(sh, "ln -s sim/rm rm"))?;
        let tests = run(cmd!(sh, "grep ^NV_CONFTEST_.*_TESTS nvidia/nvidia.Kbuild"))?;
        Ok(sh.write_file("compile-tests.mk", tests)?)
    })?;

    let sh = Shell::new()?;
    sh.change_dir(&dir);
    mirror::for_building("tests/sim", &dir.join("sim"))?;
    sh.write_file("doubles.symvers", symvers)?;
    let jobs = jobs();
    run(cmd!(
        sh,
        "make {jobs} modules KERNEL_UNAME={release} NV_KERNEL_MODULES=rm
         KBUILD_EXTRA_SYMBOLS={dir}/doubles.symvers CONFIG_DEBUG_INFO_BTF_MODULES="
    ))?;
    Ok(dir)
}
