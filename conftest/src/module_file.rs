// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads a kernel module's file, compressed or not.

use crate::Export;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

/// An entry of `__ksymtab` is three 32-bit offsets: to the symbol, its name and its namespace.
const ENTRY_BYTES: u64 = 12;
const NAME_FIELD: u64 = 4;
/// In `__kflagstab`, which newer kernels have in place of a table for GPL-only exports.
const FLAG_GPL_ONLY: u8 = 1;

/// What a `.ko` file says of itself.
#[derive(Debug)]
pub struct ModuleFile {
    info: Vec<String>,
    pub exports: Vec<Export>,
    pub imports: Vec<String>,
}

impl ModuleFile {
    pub fn read(path: &Path) -> io::Result<Self> {
        let bytes = decompress(path)?;
        Self::parse(&bytes)
            .map_err(|error| io::Error::other(format!("not a kernel module ({error})")))
    }

    /// A field that `modinfo` would show.
    pub fn info(&self, key: &str) -> Option<&str> {
        self.info
            .iter()
            .find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
    }

    fn parse(bytes: &[u8]) -> Result<Self, Box<dyn Error>> {
        let elf = object::File::parse(bytes)?;
        let info = section(&elf, ".modinfo").split(|byte| *byte == 0);
        let undefined = elf.symbols().filter(ObjectSymbol::is_undefined);
        let mut module = Self {
            info: info
                .map(|field| String::from_utf8_lossy(field).into())
                .collect(),
            exports: Vec::new(),
            imports: undefined
                .flat_map(|symbol| symbol.name())
                .map(Into::into)
                .collect(),
        };
        let name = module.info("name").ok_or("it has no name")?.to_owned();
        for suffix in ["", "_gpl"] {
            let exports = read_exports(&elf, &name, suffix).ok_or("its exports are damaged")?;
            module.exports.extend(exports);
        }
        Ok(module)
    }
}

fn decompress(path: &Path) -> io::Result<Vec<u8>> {
    let file = BufReader::new(File::open(path)?);
    let mut reader: Box<dyn Read> = match path.extension().and_then(|suffix| suffix.to_str()) {
        Some("gz") => Box::new(flate2::bufread::GzDecoder::new(file)),
        Some("xz") => Box::new(lzma_rust2::XzReader::new(file, true)),
        Some("zst") => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(file).map_err(io::Error::other)?)
        }
        _ => Box::new(file),
    };
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The content of a section; nothing if it is absent.
fn section<'data>(elf: &object::File<'data>, name: &str) -> &'data [u8] {
    let section = elf.section_by_name(name);
    section
        .and_then(|section| section.data().ok())
        .unwrap_or_default()
}

/// Reads one export table. Its CRCs and flags are in tables of their own, in the same order.
fn read_exports(elf: &object::File<'_>, module: &str, suffix: &str) -> Option<Vec<Export>> {
    let Some(table) = elf.section_by_name(&format!("__ksymtab{suffix}")) else {
        return Some(Vec::new());
    };
    let strings = section(elf, "__ksymtab_strings");
    let crcs = section(elf, &format!("__kcrctab{suffix}"));
    let flags = section(elf, "__kflagstab");

    let names = table
        .relocations()
        .filter(|(offset, _)| offset % ENTRY_BYTES == NAME_FIELD);
    names
        .map(|(offset, relocation)| {
            let RelocationTarget::Symbol(target) = relocation.target() else {
                return None;
            };
            let base = elf.symbol_by_index(target).ok()?.address();
            let start = usize::try_from(base.checked_add_signed(relocation.addend())?).ok()?;
            let name = strings.get(start..)?.split(|byte| *byte == 0).next()?;

            let index = usize::try_from(offset / ENTRY_BYTES).ok()?;
            let crc = crcs
                .chunks_exact(4)
                .nth(index)
                .and_then(|crc| crc.try_into().ok());
            let flagged = flags
                .get(index)
                .is_some_and(|flags| flags & FLAG_GPL_ONLY != 0);
            Some(Export {
                symbol: String::from_utf8_lossy(name).into(),
                crc: crc.map_or(0, u32::from_le_bytes),
                module: module.to_owned(),
                gpl_only: flagged || !suffix.is_empty(),
            })
        })
        .collect()
}
