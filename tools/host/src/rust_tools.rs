// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where distributions install rustc and bindgen. Nothing here runs them.

use crate::distro::{Distro, RustTool};
use crate::{file_name, Diagnostic, Host};
use std::cmp::Reverse;
use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Where DKMS builds look for programs, whatever the caller's own `PATH` is.
pub const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

const OLDEST_RUSTC: (u32, u32) = (1, 85);

/// The file that a shell would run for `program`. A missing one is taken to be in `/usr/bin`, where
/// only root can add it.
pub fn locate(host: &Host, path: &OsStr, program: &Path) -> PathBuf {
    let mut places = env::split_paths(path).map(|dir| dir.join(program));
    let found = places.find(|file| host.is_file(file));
    found.unwrap_or_else(|| Path::new("/usr/bin").join(program))
}

/// The files to try for `tool`, in order: the user's choice alone, or else the plain name and then
/// versioned ones, newest first. Ubuntu and SUSE install those beside an older default.
pub fn candidates(host: &Host, path: &OsStr, tool: &str, given: Option<&Path>) -> Vec<PathBuf> {
    let plain = locate(host, path, given.unwrap_or(tool.as_ref()));
    if given.is_some() {
        return vec![plain];
    }
    let in_path = env::split_paths(path).flat_map(|dir| host.entries(dir));
    let in_path = in_path.filter_map(|file| Some((version_in_name(&file, tool)?, file)));
    let in_lib = host.entries("/usr/lib").into_iter();
    let in_lib =
        in_lib.filter_map(|dir| Some((version_in_name(&dir, "rust")?, dir.join("bin").join(tool))));

    let mut versioned: Vec<_> = in_path.chain(in_lib).collect();
    versioned.retain(|(_, file)| host.is_file(file));
    versioned.sort_by_key(|(version, _)| Reverse(*version));
    versioned.dedup_by_key(|(version, _)| *version);
    let is_worth_trying = host.is_file(&plain) || versioned.is_empty();
    let plain = is_worth_trying.then_some(plain).into_iter();
    plain
        .chain(versioned.into_iter().map(|(_, file)| file))
        .collect()
}

/// `(1, 85)` for `/usr/bin/rustc-1.85` and the stem `rustc`.
fn version_in_name(file: &Path, stem: &str) -> Option<(u32, u32)> {
    let name = file_name(file);
    let (major, minor) = name
        .strip_prefix(stem)?
        .strip_prefix('-')?
        .split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}

/// Takes what `rustc --version` prints.
pub fn is_too_old(rustc: &str) -> bool {
    let mut numbers = rustc.split([' ', '.']).flat_map(str::parse::<u32>);
    numbers.next().zip(numbers.next()) < Some(OLDEST_RUSTC)
}

/// The source of the `core` crate under `sysroot`.
pub fn core_source(host: &Host, sysroot: &Path) -> Result<PathBuf, Diagnostic> {
    let core = sysroot.join("lib/rustlib/src/rust/library/core");
    match host.metadata(core.join("Cargo.toml")) {
        Ok(_) => Ok(core),
        Err(error) => Err(Diagnostic::new(
            "found no source of Rust's core library",
            [format!("{}: {error}", core.display())],
            "run `rustup component add rust-src`, or install rust-src in the version of rustc",
        )
        .step(Distro::of(host).install_rust_tool(RustTool::CoreSource))),
    }
}
