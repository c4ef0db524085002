// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem snapshot`.

use crate::{arguments, output};
use anyhow::{ensure, Context, Result};
use rs_peermem_doctor::{root, snapshot};
use rs_peermem_host::bytes;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

pub fn run(options: &arguments::Snapshot) -> Result<ExitCode> {
    let archive = snapshot::take(root::facts_of(&options.root)?)?;
    let path = options.output.as_ref().unwrap_or(&options.file);
    if path == Path::new("-") {
        ensure!(
            !io::stdout().is_terminal(),
            "the archive is not for a terminal; redirect it"
        );
        return output::write(io::stdout(), &archive).map(|()| ExitCode::SUCCESS);
    }
    let context = || format!("cannot write {}", path.display());
    let written = File::create_new(path)
        .with_context(context)?
        .write_all(&archive);
    written
        .inspect_err(|_| drop(fs::remove_file(path)))
        .with_context(context)?;
    output::progress(&format!(
        "Wrote {} ({})",
        path.display(),
        bytes(archive.len() as u64)
    ));
    Ok(ExitCode::SUCCESS)
}
