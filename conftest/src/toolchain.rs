// SPDX-License-Identifier: GPL-2.0 OR MIT

//! rustc and bindgen, and what the freestanding runtime needs of them.

use crate::{Host, Kernel, Options, Refusal};
use serde_json::{Map, Value};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const OLDEST_RUSTC: (u32, u32) = (1, 85);

/// bindgen's flags have changed. The first of these that it takes are the ones for it.
const BINDGEN_FLAGS: [&str; 3] = [
    "--formatter=none --rust-target=1.82",
    "--formatter=none",
    "--no-rustfmt-bindings --size_t-is-usize",
];

pub struct Toolchain {
    pub(crate) versions: String,
    pub(crate) bindgen_flags: &'static str,
}

impl Toolchain {
    /// Checks that rustc and bindgen run.
    pub fn probe(options: &Options) -> Result<Self, Refusal> {
        let remedy = "install rustc and rust-src, 1.85 or later (on Debian 12, rustc-web and \
                      rust-web-src), or set RUSTC";
        let rustc = ask(&options.rustc, &["--version"])
            .map_err(|evidence| Refusal::new("cannot run rustc", [evidence], remedy))?;
        if is_too_old(&rustc) {
            return Err(Refusal::new("rustc is too old", [rustc], remedy));
        }
        let remedy = "install bindgen 0.60 or later, and libclang, or set BINDGEN";
        let bindgen = ask(&options.bindgen, &["--version"])
            .map_err(|evidence| Refusal::new("cannot run bindgen", [evidence], remedy))?;

        let mut evidence = Vec::new();
        for bindgen_flags in BINDGEN_FLAGS {
            let trial = format!("{bindgen_flags} --allowlist-type=none /dev/null -- -xc");
            match ask(&options.bindgen, &trial.split(' ').collect::<Vec<_>>()) {
                Ok(_) => {
                    let rustc = rustc.split(" (").next().unwrap_or_default();
                    return Ok(Self {
                        versions: format!("{rustc}, {bindgen}"),
                        bindgen_flags,
                    });
                }
                Err(reason) => evidence.extend(reason.lines().next().map(String::from)),
            }
        }
        evidence.dedup();
        Err(Refusal::new(
            format!("{bindgen} cannot make the bindings"),
            evidence,
            remedy,
        ))
    }
}

/// Takes what `rustc --version` prints.
pub(crate) fn is_too_old(rustc: &str) -> bool {
    let mut numbers = rustc.split([' ', '.']).flat_map(str::parse::<u32>);
    numbers.next().zip(numbers.next()) < Some(OLDEST_RUSTC)
}

/// The directory of the libraries that `rustc` runs and compiles.
pub fn sysroot(rustc: &Path) -> Result<PathBuf, Refusal> {
    ask(rustc, &["--print=sysroot"])
        .map(Into::into)
        .map_err(unusable)
}

/// The source of the `core` crate under `sysroot`.
pub fn core_source(host: &Host, sysroot: &Path) -> Result<PathBuf, Refusal> {
    let core = sysroot.join("lib/rustlib/src/rust/library/core");
    match host.metadata(core.join("Cargo.toml")) {
        Ok(_) => Ok(core),
        Err(error) => Err(Refusal::new(
            "found no source of Rust's core library",
            [format!("{}: {error}", core.display())],
            "install rust-src (on Debian 12, rust-web-src), or run `rustup component add rust-src`",
        )),
    }
}

fn unusable(evidence: String) -> Refusal {
    let remedy = "set RUSTC to a stock compiler, 1.85 or later";
    Refusal::new(
        "rustc cannot describe a target for the kernel",
        [evidence],
        remedy,
    )
}

/// How to compile `core`, and code that uses it, for one architecture.
pub(crate) struct Freestanding {
    pub(crate) core_src: PathBuf,
    pub(crate) core_edition: &'static str,
    /// The flag was renamed when it became stable.
    pub(crate) no_jump_tables: &'static str,
    pub(crate) target_json: String,
}

impl Freestanding {
    pub(crate) fn probe(rustc: &Path, kernel: &Kernel) -> Result<Self, Refusal> {
        let core = core_source(&Host::new("/"), &sysroot(rustc)?)?;
        let manifest = core.join("Cargo.toml");
        let manifest = fs::read_to_string(&manifest).map_err(Refusal::io("read", &manifest))?;
        let stable_flag = "-Cjump-tables=n";
        Ok(Self {
            core_src: core.join("src/lib.rs"),
            core_edition: if manifest.contains(r#"edition = "2021""#) {
                "2021"
            } else {
                "2024"
            },
            no_jump_tables: match ask(rustc, &[stable_flag, "--print=sysroot"]) {
                Ok(_) => stable_flag,
                Err(_) => "-Zno-jump-tables",
            },
            target_json: target_json(rustc, kernel).map_err(unusable)?,
        })
    }
}

/// Starts from the compiler's own bare-metal target, as the format changes with its version.
fn target_json(rustc: &Path, kernel: &Kernel) -> Result<String, String> {
    let is_x86 = kernel.has("X86_64");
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

/// What `program` prints, or why it did not.
fn ask(program: &Path, arguments: &[&str]) -> Result<String, String> {
    let blame = |reason: &str| format!("{}: {}", program.display(), reason.trim());
    let output = Command::new(program)
        .args(arguments)
        .env("RUSTC_BOOTSTRAP", "1")
        .output()
        .map_err(|error| blame(&error.to_string()))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(blame(&format!("{} {stderr}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
