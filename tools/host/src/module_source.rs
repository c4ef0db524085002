// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The source of rs_peermem itself, as a checkout or an installation has it.

use crate::{Diagnostic, Host};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// What Kbuild reads.
pub const SOURCES: [&str; 4] = ["Kbuild", "conftest/probes", "include", "rust"];

/// Changes with the name or the content of each file of the module's source that `counts`.
pub fn checksum(
    host: &Host,
    checkout: &Path,
    counts: impl Fn(&Path) -> bool,
) -> Result<String, Diagnostic> {
    let mut crc = flate2::Crc::new();
    for source in SOURCES.map(|source| checkout.join(source)) {
        let is_dir = host
            .metadata(&source)
            .map_err(Diagnostic::io("read", &source))?
            .is_dir();
        let files = match is_dir {
            true => host.checked(|| host.files_under(&source)),
            false => Some(vec![source.clone()]),
        };
        let files = files
            .ok_or(io::Error::other("a directory in it cannot be listed"))
            .map_err(Diagnostic::io("read", &source))?;
        for path in files
            .iter()
            .filter(|path| host.is_file(path) && counts(path))
        {
            let mut bytes = path.file_name().unwrap_or_default().as_bytes().to_vec();
            host.open(path)
                .and_then(|mut file| file.read_to_end(&mut bytes))
                .map_err(Diagnostic::io("read", path))?;
            crc.update(&bytes);
        }
    }
    Ok(format!("{:08x}", crc.sum()))
}
