// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Real copies of libibverbs, of the kinds that programs load beside the system's.

use crate::cache::cached;
use crate::provision::{self, add_suite, unpack};
use anyhow::{ensure, Result};
use check::command::run;
use std::path::PathBuf;
use xshell::cmd;

const LIBRARIES: &str = "lib/x86_64-linux-gnu";

pub fn all() -> Result<Vec<PathBuf>> {
    let (symbolic, older) = (symbolic()?, older()?);
    Ok(vec![
        symbolic.join("libibverbs-symbolic.so"),
        older.join("libibverbs-older.so"),
        older.join("librxe-older.so"),
    ])
}

/// The system's release, linked as Ubuntu links it.
fn symbolic() -> Result<PathBuf> {
    let source = provision::rdma_core()?;
    cached(
        "verbs-symbolic",
        "Building libibverbs with -Bsymbolic-functions",
        |sh| {
            run(cmd!(
            sh,
            "cmake -GNinja -S {source} -B . -DNO_MAN_PAGES=1 -DNO_PYVERBS=1
             -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_INSTALL_SYSCONFDIR=/etc -DCMAKE_SKIP_RPATH=1
             -DCMAKE_INSTALL_LIBDIR={LIBRARIES} -DCMAKE_SHARED_LINKER_FLAGS=-Wl,-Bsymbolic-functions"
        ))?;
            run(cmd!(sh, "ninja ibverbs"))?;
            run(cmd!(
                sh,
                "strip -o libibverbs-symbolic.so lib/libibverbs.so.1"
            ))?;
            let relocations = run(cmd!(sh, "readelf --wide --relocs libibverbs-symbolic.so"))?;
            ensure!(!relocations.contains("ibv_reg_mr"), "{relocations}");
            Ok(())
        },
    )
}

/// Debian 12's, and its soft-RoCE provider, renamed as the libraries in a Python wheel are.
fn older() -> Result<PathBuf> {
    cached("verbs-older", "Fetching Debian 12's libibverbs", |sh| {
        provision::install("patchelf")?;
        add_suite(sh, "bookworm")?;
        unpack(sh, "libibverbs1/bookworm")?;
        unpack(sh, "ibverbs-providers/bookworm")?;
        let (core, provider) = ("libibverbs-older.so", "librxe-older.so");
        sh.copy_file(format!("usr/{LIBRARIES}/libibverbs.so.1"), core)?;
        sh.copy_file(
            format!("usr/{LIBRARIES}/libibverbs/librxe-rdmav34.so"),
            provider,
        )?;
        run(cmd!(sh, "patchelf --set-soname {core} {core}"))?;
        run(cmd!(sh, "patchelf --set-soname {provider} {provider}"))?;
        run(cmd!(
            sh,
            "patchelf --replace-needed libibverbs.so.1 {core} {provider}"
        ))
        .map(drop)
    })
}
