// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem snapshot`.

use crate::{arguments, output};
use anyhow::{ensure, Context, Result};
use rs_peermem_doctor::{root, snapshot};
use rs_peermem_host::bytes;
use std::fs::Permissions;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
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
    write_new(path, &archive).with_context(|| format!("cannot write {}", path.display()))?;
    output::progress(&format!(
        "Wrote {} ({})",
        path.display(),
        bytes(archive.len() as u64)
    ));
    Ok(ExitCode::SUCCESS)
}

/// The file appears whole or not at all, and replaces none. `compare` passes over the hidden file
/// that SIGKILL could leave.
fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGXFSZ] {
        // SAFETY: This installs no handler. The process ends by itself once the file is written.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let mut builder = tempfile::Builder::new();
    let mut file = builder
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(Path::new(".").join(path).with_file_name(""))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)
        .map(drop)
        .map_err(|refusal| refusal.error)
}
