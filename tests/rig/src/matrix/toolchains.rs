// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Other compilers than the root's own, which are the oldest rustc and the newest bindgen.

use super::{platforms, Cell};
use crate::cache::cached;
use crate::codegen;
use crate::host::Scratch;
use crate::provision::{self, add_suite, apt};
use crate::spec::{Spec, STOCK, STOCK_WITHOUT_OFED};
use anyhow::{Context, Result};
use check::command::run;
use std::path::PathBuf;
use xshell::cmd;

pub fn cells() -> Vec<Cell> {
    let arm64 = Spec {
        series: "6.12-arm64-64k",
        ..STOCK
    };
    vec![
        Cell::new(
            "tools_of_debian_13",
            "Debian 13's rustc and bindgen",
            || build_with("RUSTC=rustc", &[STOCK]),
        ),
        Cell::new(
            "tools_newest_rustc",
            "The backported rustc, for x86-64 and arm64",
            move || {
                let given = format!("RUSTC={}/bin/rustc", newest_rust()?.display());
                build_with(&given, &[STOCK, STOCK_WITHOUT_OFED, arm64])
            },
        ),
        Cell::new("tools_oldest_bindgen", "Debian 12's bindgen", || {
            let given = format!(
                "BINDGEN={} LIBCLANG_PATH=/usr/lib/llvm-14/lib",
                oldest_bindgen()?.display()
            );
            build_with(&given, &[STOCK, STOCK_WITHOUT_OFED])
        }),
    ]
}

fn build_with(tools: &str, specs: &[Spec]) -> Result<String> {
    let mut said = String::new();
    for spec in specs {
        let host = Scratch::new(spec)?;
        said = host.make(&tools.split(' ').collect::<Vec<_>>())?;
        codegen::check(&host)?;
        let groups = if spec.backend() == "dma-buf" {
            "exports"
        } else {
            "direct"
        };
        platforms::boot(&host, groups)?;
    }
    let versions = said
        .lines()
        .find_map(|line| line.strip_prefix("  toolchain"));
    Ok(format!(
        "Ran | {}",
        versions.context("make named no toolchain")?.trim()
    ))
}

/// A directory with `bin` and `lib`, as rustup would lay a toolchain out.
pub fn newest_rust() -> Result<PathBuf> {
    let dir = cached("rust-newest", "Fetching the backported rustc", |sh| {
        let mut packages = vec!["rustc".to_owned(), "rust-src".into()];
        while let Some(package) = packages.pop() {
            // LLVM may be of the release itself.
            let suite = if package.starts_with("libllvm") {
                ""
            } else {
                "/trixie-backports"
            };
            let package = format!("{package}{suite}");
            let needs = apt(cmd!(sh, "apt-cache depends {package}"))?;
            let needs = needs
                .lines()
                .filter_map(|line| line.strip_prefix("  Depends: "));
            let is_its_own =
                |name: &&str| name.starts_with("libstd-rust") || name.starts_with("libllvm");
            packages.extend(needs.filter(is_its_own).map(Into::into));
            provision::unpack(sh, &package)?;
        }
        provision::install("patchelf")?;
        let script = "mv usr/lib/x86_64-linux-gnu/* usr/lib
            patchelf --set-rpath '$ORIGIN/../lib' usr/bin/rustc usr/lib/librustc_driver-*.so";
        run(cmd!(sh, "sh -ec {script}")).map(drop)
    })?;
    Ok(dir.join("usr"))
}

fn oldest_bindgen() -> Result<PathBuf> {
    let dir = cached("bindgen-bookworm", "Fetching Debian 12's bindgen", |sh| {
        add_suite(sh, "bookworm")?;
        provision::unpack(sh, "bindgen/bookworm")
    })?;
    // It cannot read what a newer one makes of an anonymous union.
    provision::install("libclang1-14")?;
    Ok(dir.join("usr/bin/bindgen"))
}
