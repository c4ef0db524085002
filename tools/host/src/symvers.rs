// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `Module.symvers`: who exports a symbol, in which version, and to whom.

use crate::Host;
use std::path::Path;
use std::{fmt, io};

#[derive(Clone, Debug, Hash, PartialEq)]
pub struct Export {
    pub symbol: String,
    /// Zero on a kernel without `CONFIG_MODVERSIONS`, or if it is not known.
    pub crc: u32,
    pub module: String,
    pub gpl_only: bool,
}

impl Export {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split('\t');
        let crc = fields.next()?.strip_prefix("0x")?;
        Some(Self {
            crc: u32::from_str_radix(crc, 16).ok()?,
            symbol: fields.next()?.to_owned(),
            module: fields.next()?.to_owned(),
            gpl_only: fields
                .next()?
                .strip_prefix("EXPORT_SYMBOL")?
                .starts_with("_GPL"),
        })
    }
}

/// A line of the file. Its last field, the namespace, is empty.
impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.gpl_only { "_GPL" } else { "" };
        let Self {
            crc,
            symbol,
            module,
            ..
        } = self;
        write!(
            f,
            "{crc:#010x}\t{symbol}\t{module}\tEXPORT_SYMBOL{suffix}\t"
        )
    }
}

/// Reads the `Module.symvers` in `dir`.
pub fn read(host: &Host, dir: &Path) -> io::Result<Vec<Export>> {
    let text = host.text(dir.join("Module.symvers"))?;
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.is_empty());
    lines
        .map(|(line, number)| {
            Export::parse(line)
                .ok_or_else(|| io::Error::other(format!("line {number} is not an export")))
        })
        .collect()
}
