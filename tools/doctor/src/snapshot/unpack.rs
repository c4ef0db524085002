// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Takes a snapshot's two files out of it, and stops as soon as it is past a limit.

use anyhow::{ensure, Context, Result};
use flate2::read::GzDecoder;
use rs_peermem_host::{bytes, file_name, Host};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path};

pub const VERSION_FILE: &str = "rs-peermem-snapshot/version";
pub const FACTS_FILE: &str = "rs-peermem-snapshot/facts.json";

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_PACKED_BYTES: u64 = 1 << 20;
const MAX_UNPACKED_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 16;
/// Three bytes of JSON can become hundreds in memory, so its parts are counted before it is parsed.
const MAX_OBJECTS: usize = 1 << 16;
const MAX_VALUES: usize = 1 << 19;

/// The texts, by path.
pub type Files = HashMap<&'static str, String>;

pub fn directory(dir: &Path) -> Result<Files> {
    let (host, mut files) = (Host::new(dir), Files::new());
    for name in [VERSION_FILE, FACTS_FILE] {
        let file = host
            .open(name)
            .or_else(|_| host.open(file_name(name.as_ref())));
        let file = file.with_context(|| format!("it has no {name}"))?;
        check_size(file.metadata()?.len())?;
        files.insert(name, text(name, file)?);
    }
    Ok(files)
}

pub fn archive(archive: impl Read) -> Result<Files> {
    let mut archive = BufReader::new(archive);
    if !archive.fill_buf()?.starts_with(&GZIP_MAGIC) {
        return entries(archive);
    }
    let mut packed = Vec::new();
    archive
        .take(MAX_PACKED_BYTES + 1)
        .read_to_end(&mut packed)?;
    ensure!(
        packed.len() as u64 <= MAX_PACKED_BYTES,
        "it is larger than {}",
        bytes(MAX_PACKED_BYTES)
    );
    // This pass keeps nothing. It finds the size, and checks the CRC.
    let size = io::copy(
        &mut GzDecoder::new(&packed[..]).take(MAX_UNPACKED_BYTES + 1),
        &mut io::sink(),
    );
    check_size(size.context("it is damaged")?)?;
    entries(GzDecoder::new(&packed[..]))
}

fn check_size(size: u64) -> Result<()> {
    ensure!(
        size <= MAX_UNPACKED_BYTES,
        "it unpacks to more than {}",
        bytes(MAX_UNPACKED_BYTES)
    );
    Ok(())
}

fn entries(tar: impl Read) -> Result<Files> {
    let mut archive = tar::Archive::new(tar.take(MAX_UNPACKED_BYTES));
    let mut files = Files::new();
    for (index, entry) in archive.entries()?.enumerate() {
        ensure!(
            index < MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} entries"
        );
        let entry = entry.context("it is damaged, or is no tar archive")?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let stays_inside = path
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays_inside, "the path {} leads out of it", path.display());
        ensure!(
            kind.is_file() || kind.is_dir(),
            "{} is a link or a special file",
            path.display()
        );
        check_size(entry.raw_file_position().saturating_add(entry.size()))?;
        let is_this = |name: &&str| path.strip_prefix(".").unwrap_or(&path) == Path::new(name);
        if let Some(name) = [VERSION_FILE, FACTS_FILE].into_iter().find(is_this) {
            files.insert(name, text(name, entry)?);
        }
    }
    Ok(files)
}

fn text(name: &str, file: impl Read) -> Result<String> {
    let mut file = file.take(MAX_UNPACKED_BYTES);
    let damaged = || format!("{name} is damaged");
    let (mut text, mut objects, mut values) = (Vec::new(), 0, 0);
    loop {
        let start = text.len();
        let read = file.by_ref().take(1 << 16).read_to_end(&mut text);
        if read.with_context(damaged)? == 0 {
            return String::from_utf8(text).with_context(damaged);
        }
        let count = |wanted| text[start..].iter().filter(|byte| **byte == wanted).count();
        // serde takes an array for a struct too.
        (objects, values) = (objects + count(b'{') + count(b'['), values + count(b','));
        ensure!(
            objects <= MAX_OBJECTS && values <= MAX_VALUES,
            "it has more than {MAX_OBJECTS} objects and lists, or {MAX_VALUES} values"
        );
    }
}
