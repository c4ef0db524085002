// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Configures the module's source as Kbuild would, for the host tests and for the models.

use std::env;
use std::path::Path;
use std::process::Command;

const HEADER: &str = "../../rust/bindings/bindings.h";

fn main() {
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let bindings = Path::new(&out_dir).join("bindings.rs");
    let status = Command::new("bindgen")
        .args([HEADER, "--use-core", "--no-layout-tests", "-o"])
        .arg(&bindings)
        .status()
        .expect("cannot run bindgen");
    assert!(status.success(), "bindgen failed");

    println!("cargo::rerun-if-changed={HEADER}");
    println!(
        "cargo::rustc-env=RS_PEERMEM_BINDINGS={}",
        bindings.display()
    );
    let backend = match env!("CARGO_PKG_NAME") {
        "model-dma-buf" => "dma_buf",
        _ => "peer_memory",
    };
    println!(r#"cargo::rustc-cfg=rs_backend="{backend}""#);
    println!(r#"cargo::rustc-cfg=rs_runtime="freestanding""#);
}
