// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What it takes to compile `core`, and the freestanding Rust object with it.

use crate::stage::{make_word, Setting, Stage};
use crate::toolchain::{ask, Toolchain};
use rs_peermem_host::options::Options;
use rs_peermem_host::rust_tools::core_source;
use rs_peermem_host::{Diagnostic, Host};
use serde_json::{Map, Value};
use std::fs;
use std::path::Path;

/// One whose rustc has the source of `core`.
pub(crate) fn find_toolchain(options: &Options) -> Result<Toolchain, Diagnostic> {
    Toolchain::find(options, |rustc| {
        core_source(&Host::new("/"), &rustc.sysroot).map(drop)
    })
}

/// Refuses a host that cannot compile the object.
pub fn check_toolchain(options: &Options) -> Result<(), Diagnostic> {
    find_toolchain(options).map(drop)
}

/// Describes the target `arch` on the stage, and returns what `compile.mk` needs besides.
pub(crate) fn prepare(
    stage: &Stage,
    toolchain: &Toolchain,
    arch: &str,
) -> Result<Vec<Setting>, Diagnostic> {
    let rustc = &toolchain.rustc;
    let target = target_json(&rustc.path, arch).map_err(|evidence| {
        let problem = "rustc cannot describe a target for the kernel";
        let remedy = "set RUSTC to a stock compiler, 1.85 or later";
        Diagnostic::new(problem, [evidence], remedy)
    })?;
    stage.write("target.json", &target)?;
    // `core` has to be compiled again by a new rustc, whatever the times of its files are.
    stage.write("rustc.version", &rustc.version)?;

    let core = core_source(&Host::new("/"), &rustc.sysroot)?;
    let manifest = core.join("Cargo.toml");
    let manifest = fs::read_to_string(&manifest).map_err(Diagnostic::io("read", &manifest))?;
    let edition = match manifest.contains(r#"edition = "2021""#) {
        true => "2021",
        false => "2024",
    };
    // The flag was renamed when it became stable.
    let stable_flag = "-Cjump-tables=n";
    let no_jump_tables = match ask(&rustc.path, &[stable_flag, "--print=sysroot"]) {
        Ok(_) => stable_flag,
        Err(_) => "-Zno-jump-tables",
    };
    let mut settings = toolchain.settings()?;
    settings.extend([
        ("core_src", make_word(&core.join("src/lib.rs"))?.into()),
        ("core_edition", edition.into()),
        ("no_jump_tables", no_jump_tables.into()),
    ]);
    Ok(settings)
}

/// Starts from the compiler's own bare-metal target, as the format changes with its version.
fn target_json(rustc: &Path, arch: &str) -> Result<String, String> {
    let is_x86 = arch == "x86_64";
    let base = match is_x86 {
        true => "--target=x86_64-unknown-none",
        false => "--target=aarch64-unknown-none-softfloat",
    };
    let query = ["-Zunstable-options", base, "--print=target-spec-json"];
    let mut target: Map<String, Value> =
        serde_json::from_str(&ask(rustc, &query)?).map_err(|error| error.to_string())?;
    // The kernel has no stack probes, and only the compiler's own targets may be built in.
    for key in ["stack-probes", "is-builtin", "metadata"] {
        target.remove(key);
    }

    let sanitizers = ["kernel-address"];
    target.insert("supported-sanitizers".into(), sanitizers[..].into());

    let Some(Value::String(features)) = target.get_mut("features") else {
        return Err(format!("{base} lists no features"));
    };
    if is_x86 {
        *features += ",+retpoline-external-thunk";
        *features += ",+retpoline-indirect-branches,+retpoline-indirect-calls";
        *features += ",+harden-sls-ijmp,+harden-sls-ret";
    }
    Ok(format!("{:#}\n", Value::Object(target)))
}
