// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Has the bindgen program, which the module needs anyway, read the C headers.

use std::env;
use std::path::Path;
use std::process::Command;

const NAMES: &str = "(ibv|IBV|rs|sim|SIM)_.*";

fn main() {
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let status = Command::new("bindgen")
        .args([
            "bindings.h",
            "--with-derive-default",
            "--no-prepend-enum-name",
        ])
        .args(["--allowlist-function", NAMES, "--allowlist-type", NAMES])
        .args(["--allowlist-var", NAMES, "--no-doc-comments", "-o"])
        .arg(Path::new(&out_dir).join("bindings.rs"))
        .status()
        .expect("cannot run bindgen");
    assert!(status.success(), "bindgen failed");

    println!("cargo::rerun-if-changed=bindings.h");
    println!("cargo::rerun-if-changed=../../include/rs_peermem.h");
    println!("cargo::rerun-if-changed=../sim/sim.h");
}
