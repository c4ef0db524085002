// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compiles the freestanding Rust objects that an installed source carries, so that a node needs no
//! Rust.

use crate::freestanding;
use crate::stage::Stage;
use rs_peermem_host::options::{Backend, Options, Runtime};
use rs_peermem_host::prebuilt::{rust_checksum, ObjectKind, SOURCE_CHECKSUM};
use rs_peermem_host::{Diagnostic, Host};
use std::fs;
use std::path::{self, Path};
use std::process::Command;

/// Compiles each object of `arch` from `checkout` into `output`. `core` is kept in `work`.
pub fn prebuild(
    checkout: &Path,
    arch: &str,
    work: &Path,
    output: &Path,
    options: &Options,
) -> Result<(), Diagnostic> {
    let mut kinds = vec![(Backend::PeerMemory, false), (Backend::DmaBuf, false)];
    match arch {
        "x86_64" => {}
        "aarch64" => kinds.push((Backend::PeerMemory, true)),
        _ => {
            let problem = "rs_peermem builds only for x86_64 and aarch64";
            let evidence = format!("the target is {arch}");
            return Err(Diagnostic::new(problem, [evidence], "choose one of those"));
        }
    }
    let toolchain = freestanding::find_toolchain(options)?;
    let stage = Stage::new(checkout, &work.join(arch))?;
    let common = freestanding::prepare(&stage, &toolchain, arch)?;
    fs::create_dir_all(output).map_err(Diagnostic::io("create", output))?;

    for (backend, is_tegra) in kinds {
        let kind = ObjectKind {
            arch,
            backend,
            is_tegra,
        };
        let object = output.join(kind.file_name());
        println!(
            "Compiling {} with {}",
            object.display(),
            toolchain.versions()
        );
        let features = if is_tegra { "tegra" } else { "" };
        let own = [("arch", arch.into()), ("features", features.into())];
        stage.write_config(
            Runtime::Freestanding,
            backend,
            &[&common[..], &own].concat(),
        )?;
        compile(&stage)?;
        fs::copy(stage.dir.join("rust/portable.o"), &object)
            .map_err(Diagnostic::io("write", &object))?;
    }
    let record = output.join(SOURCE_CHECKSUM);
    let checkout = path::absolute(checkout).map_err(Diagnostic::io("find", checkout))?;
    fs::write(&record, rust_checksum(&Host::new("/"), &checkout)?)
        .map_err(Diagnostic::io("write", &record))
}

fn compile(stage: &Stage) -> Result<(), Diagnostic> {
    let mut make = Command::new("make");
    make.args(["--silent", "--file=rust/runtime/freestanding/prebuild.mk"]);
    // The variables and the jobs of the make that runs conftest are not for this one.
    make.current_dir(&stage.dir).env_remove("MAKEFLAGS");
    let evidence = match make.status() {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => format!("make: {status}"),
        Err(error) => format!("make: {error}"),
    };
    let remedy = "see the compiler's messages above";
    Err(Diagnostic::new(
        "the Rust does not compile",
        [evidence],
        remedy,
    ))
}
