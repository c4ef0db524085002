// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Assembles files that look like kernel modules.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

pub const RELEASE: &str = "6.12.0-amd64";

/// How kernels have stored a module's exports and the versions of its imports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// With no symbols for the tables' entries.
    Stripped,
    Linux4_18,
    Linux5_15,
    Linux6_1,
    Ubuntu6_8,
    Linux7,
}

#[derive(Clone, Copy)]
pub struct Module<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub licence: &'a str,
    pub release: &'a str,
    /// With their CRCs. The exports are GPL-only, unless the licence is NVIDIA's.
    pub exports: &'a [(&'a str, u32)],
    pub imports: &'a [(&'a str, u32)],
    pub format: Format,
}

impl Module<'_> {
    pub const DRIVER: Module<'static> = Module {
        name: "nvidia",
        version: "550.1",
        licence: "Dual MIT/GPL",
        release: RELEASE,
        exports: &[
            ("nvidia_get_rm_ops", !0),
            ("nvidia_p2p_get_pages", 0x12345678),
        ],
        imports: &[],
        format: Format::Stripped,
    };

    pub const CORE: Module<'static> = Module {
        name: "ib_uverbs",
        exports: &[
            ("ib_register_peer_memory_client", 1),
            ("ib_unregister_peer_memory_client", 2),
        ],
        ..Self::DRIVER
    };

    pub const CLIENT: Module<'static> = Module {
        name: "nvidia_peermem",
        exports: &[],
        imports: &[
            ("nvidia_p2p_get_pages", 0x12345678),
            ("ib_register_peer_memory_client", 1),
        ],
        ..Self::DRIVER
    };

    /// Compresses it as `path` says.
    pub fn write(&self, path: &Path) {
        let mut assembler = Command::new("as")
            .arg("-o")
            .arg(path)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let source = self.source();
        assembler
            .stdin
            .take()
            .unwrap()
            .write_all(source.as_bytes())
            .unwrap();
        assert!(assembler.wait().unwrap().success(), "{source}");
        let program = match path.extension().unwrap().to_str().unwrap() {
            "ko" => return,
            "gz" => "gzip",
            "zst" => "zstd",
            other => other,
        };
        let output = Command::new(program)
            .stdin(fs::File::open(path).unwrap())
            .output()
            .unwrap();
        fs::write(path, output.stdout).unwrap();
    }

    fn source(&self) -> String {
        let Self {
            name,
            version,
            licence,
            release,
            ..
        } = self;
        let mut lines = vec![
            ".section .modinfo".into(),
            format!(r#".asciz "name={name}", "version={version}", "license={licence}""#),
            format!(r#".asciz "vermagic={release} SMP""#),
        ];
        lines.extend(
            self.exports
                .iter()
                .map(|&(symbol, crc)| self.export(symbol, crc)),
        );
        lines.extend(
            self.imports
                .iter()
                .map(|&(symbol, crc)| self.import(symbol, crc)),
        );
        lines.join("\n") + "\n"
    }

    fn export(&self, symbol: &str, crc: u32) -> String {
        let gpl_only = self.licence != "NVIDIA";
        let suffix = if gpl_only && self.format != Format::Linux7 {
            "_gpl"
        } else {
            ""
        };
        let name = format!(r#".section __ksymtab_strings; 1: .asciz "{symbol}""#);
        let (table, crcs) = (
            format!(".section __ksymtab{suffix}"),
            format!(".section __kcrctab{suffix}"),
        );
        let (label, entry) = (format!("__ksymtab_{symbol}:"), ".long 0, 1b - ., 0");
        let absolute = format!("{crcs}; .long 0; __crc_{symbol} = {crc}");
        match self.format {
            Format::Stripped => format!("{name}; {table}; {entry}; {crcs}; .long {crc}"),
            Format::Linux4_18 => format!("{name}; {table}; {label} .quad 0, 1b; {absolute}"),
            Format::Linux5_15 => format!("{name}; {table}; {label} {entry}; {absolute}"),
            Format::Linux6_1 | Format::Ubuntu6_8 => {
                format!("{name}; {table}; {label} {entry}; {crcs}; __crc_{symbol}: .long {crc}")
            }
            Format::Linux7 => format!(
                "{name}; {table}; {label} {entry}; {crcs}; .long {crc}; .section __kflagstab; \
                 .byte {}",
                u8::from(gpl_only)
            ),
        }
    }

    fn import(&self, symbol: &str, crc: u32) -> String {
        let name = format!(r#".asciz "{symbol}""#);
        let version = match self.format {
            Format::Ubuntu6_8 => {
                format!(".section __versions; 1: .long 2f - 1b, {crc}; {name}; .balign 4; 2:")
            }
            Format::Linux7 => {
                format!(
                    ".section __version_ext_crcs; .long {crc}; .section __version_ext_names; \
                     {name}"
                )
            }
            _ => format!(".section __versions; .quad {crc}; {name}; .balign 64"),
        };
        format!(".data; .quad {symbol}; {version}")
    }
}
