// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads a kernel module's file, compressed or not.

use crate::host::read_at_most;
use crate::symvers::Export;
use crate::Host;
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolSection};
use std::collections::HashMap;
use std::error::Error;
use std::io::{self, BufReader, Read};
use std::path::Path;

/// NVIDIA's proprietary driver is the largest that is known, at a tenth of this.
const MAX_BYTES: u64 = 1 << 30;
/// From Linux 5.4, an entry of `__ksymtab` is three 32-bit offsets: to the symbol, its name and
/// its namespace.
const ENTRY_BYTES: u64 = 12;
const NAME_FIELD: u64 = 4;
/// In `__kflagstab`, which newer kernels have in place of a table for GPL-only exports.
const FLAG_GPL_ONLY: u8 = 1;

/// The licences that the kernel lets use GPL-only symbols.
const FREE_LICENCES: [&str; 6] = [
    "GPL",
    "GPL v2",
    "GPL and additional rights",
    "Dual BSD/GPL",
    "Dual MIT/GPL",
    "Dual MPL/GPL",
];

/// What a `.ko` file says of itself.
#[derive(Debug)]
pub struct ModuleFile {
    info: Vec<String>,
    pub exports: Vec<Export>,
    pub imports: Vec<String>,
    /// The CRC that it expects of each import, under `CONFIG_MODVERSIONS`.
    pub versions: HashMap<String, u32>,
    /// In PKCS #7.
    pub signature: Option<Vec<u8>>,
}

impl ModuleFile {
    pub fn read(host: &Host, path: &Path) -> io::Result<Self> {
        let file = BufReader::new(host.open(path)?);
        let reader: Box<dyn Read> = match path.extension().and_then(|suffix| suffix.to_str()) {
            Some("gz") => Box::new(flate2::bufread::GzDecoder::new(file)),
            Some("xz") => Box::new(lzma_rust2::XzReader::new(file, true)),
            Some("zst") => {
                Box::new(ruzstd::decoding::StreamingDecoder::new(file).map_err(io::Error::other)?)
            }
            _ => Box::new(file),
        };
        Self::parse(&read_at_most(reader, MAX_BYTES)?)
            .map_err(|error| io::Error::other(format!("not a kernel module ({error})")))
    }

    /// A field that `modinfo` would show.
    pub fn info(&self, key: &str) -> Option<&str> {
        self.info
            .iter()
            .find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
    }

    /// The release of the kernel that it was built for.
    pub fn release(&self) -> Option<&str> {
        self.info("vermagic")?.split(' ').next()
    }

    /// A module that imports from such a one may import no GPL-only symbol.
    pub fn is_proprietary(&self) -> bool {
        !FREE_LICENCES.contains(&self.info("license").unwrap_or_default())
    }

    fn parse(bytes: &[u8]) -> Result<Self, Box<dyn Error>> {
        let elf = object::File::parse(bytes)?;
        let needed = elf
            .symbols()
            .filter(|it| it.is_undefined() && !it.is_weak());
        let mut module = Self {
            info: strings(section(&elf, ".modinfo")).collect(),
            exports: Vec::new(),
            imports: needed
                .flat_map(|symbol| symbol.name())
                .map(Into::into)
                .collect(),
            versions: read_versions(&elf),
            signature: signature(bytes).map(Into::into),
        };
        let name = module.info("name").ok_or("it has no name")?.to_owned();
        for suffix in ["", "_gpl"] {
            let exports = read_exports(&elf, &name, suffix).ok_or("its exports are damaged")?;
            module.exports.extend(exports);
        }
        Ok(module)
    }
}

/// It is followed by twelve bytes, which end with its length, and by a marker.
fn signature(file: &[u8]) -> Option<&[u8]> {
    let (rest, header) = file
        .strip_suffix(b"~Module signature appended~\n")?
        .split_last_chunk::<12>()?;
    let len = u32::from_be_bytes(*header.last_chunk()?) as usize;
    rest.get(rest.len().checked_sub(len)?..)
}

/// The content of a section; nothing if it is absent.
fn section<'data>(elf: &object::File<'data>, name: &str) -> &'data [u8] {
    let section = elf.section_by_name(name);
    section
        .and_then(|section| section.data().ok())
        .unwrap_or_default()
}

fn strings(bytes: &[u8]) -> impl Iterator<Item = String> + '_ {
    bytes
        .split(|byte| *byte == 0)
        .map(|it| String::from_utf8_lossy(it).into())
}

fn word(bytes: &[u8], offset: u64) -> Option<u32> {
    let bytes = bytes.get(usize::try_from(offset).ok()?..)?.first_chunk()?;
    Some(u32::from_le_bytes(*bytes))
}

/// An entry of `__versions` is 64 bytes: a long for the CRC, and the name. In Ubuntu's kernels it
/// is its own length, the CRC, and the name. Names too long for it have two tables of their own.
fn read_versions(elf: &object::File<'_>) -> HashMap<String, u32> {
    let crcs = section(elf, "__version_ext_crcs").chunks_exact(4);
    let names = strings(section(elf, "__version_ext_names"));
    let mut versions: HashMap<_, _> = names.zip(crcs.filter_map(|crc| word(crc, 0))).collect();

    let mut rest = section(elf, "__versions");
    while let (Some(first), Some(second)) = (word(rest, 0), word(rest, 4)) {
        let (len, crc) = if second == 0 {
            (64, first)
        } else {
            (first as usize, second)
        };
        let Some((entry, next)) = rest.split_at_checked(len).filter(|_| len > 8) else {
            break;
        };
        versions.extend(strings(&entry[8..]).next().map(|name| (name, crc)));
        rest = next;
    }
    versions
}

/// Reads one export table. Its CRCs and flags are in tables of their own, in the same order.
fn read_exports(elf: &object::File<'_>, module: &str, suffix: &str) -> Option<Vec<Export>> {
    let Some(table) = elf.section_by_name(&format!("__ksymtab{suffix}")) else {
        return Some(Vec::new());
    };
    let crcs = section(elf, &format!("__kcrctab{suffix}"));
    let flags = section(elf, "__kflagstab");
    // Before Linux 5.19 the table of CRCs is empty until it is loaded, and these have the values.
    let crcs_by_name: HashMap<&str, u32> = elf
        .symbols()
        .filter_map(|symbol| {
            let name = symbol.name().ok()?.strip_prefix("__crc_")?;
            let crc = match symbol.section() {
                SymbolSection::Section(index) => word(
                    elf.section_by_index(index).ok()?.data().ok()?,
                    symbol.address(),
                )?,
                _ => symbol.address() as u32,
            };
            Some((name, crc))
        })
        .collect();

    let export = |(offset, symbol): (u64, String)| {
        let index = offset / ENTRY_BYTES;
        let flags = flags.get(index as usize).unwrap_or(&0);
        let crc = crcs_by_name.get(&*symbol).copied();
        Export {
            crc: crc.or(word(crcs, index * 4)).unwrap_or(0),
            symbol,
            module: module.to_owned(),
            gpl_only: flags & FLAG_GPL_ONLY != 0 || !suffix.is_empty(),
        }
    };
    Some(export_names(elf, &table)?.into_iter().map(export).collect())
}

/// Each name in `table`, with an offset inside its entry. The entries' own symbols serve for any
/// layout, but a module may have been stripped of them.
fn export_names(
    elf: &object::File<'_>,
    table: &object::Section<'_, '_>,
) -> Option<Vec<(u64, String)>> {
    let named: Vec<_> = elf
        .symbols()
        .filter(|symbol| symbol.section_index() == Some(table.index()))
        .filter_map(|symbol| {
            let name = symbol.name().ok()?.strip_prefix("__ksymtab_")?;
            Some((symbol.address(), name.into()))
        })
        .collect();
    if !named.is_empty() {
        return Some(named);
    }

    let texts = section(elf, "__ksymtab_strings");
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
            Some((offset, strings(texts.get(start..)?).next()?))
        })
        .collect()
}
