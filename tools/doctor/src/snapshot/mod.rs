// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes and reads snapshots.
//!
//! A snapshot is a gzipped tar archive of two files: its format's version, and [`Facts`] as JSON.
//! The reader also takes it gunzipped, or unpacked.

mod upgrade;

use anyhow::{bail, ensure, Context, Result};
use flate2::{read::GzDecoder, write::GzEncoder, Compression};
use rs_peermem_host::facts::Facts;
use rs_peermem_host::{file_name, Host};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};

const VERSION: u32 = 1;
const VERSION_FILE: &str = "rs-peermem-snapshot/version";
const FACTS_FILE: &str = "rs-peermem-snapshot/facts.json";

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

const MAX_PACKED_BYTES: u64 = 1 << 20;
const MAX_UNPACKED_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: usize = 16;
const MAX_DEVICES: usize = 8192;
/// Of the modules, their users, or the kernels.
const MAX_ITEMS: usize = 1024;
const MAX_GPUS: usize = 64;
const MAX_DEPTH: usize = 32;

/// What drivers and udev call RDMA devices, less the numbers and the letters between those.
const USUAL_NAMES: &str =
    "bnxt_re cxgb efa erdma hfi hns ib ionic irdma mana mlx ocrdma qedr rdma roce rxe siw smi";

/// The archive for a host, with no name in it that could identify the host.
pub fn take(mut facts: Facts) -> Result<Vec<u8>> {
    for (index, nic) in facts.rdma.iter_mut().flatten().enumerate() {
        if !is_impersonal(&nic.name) {
            nic.name = format!("nic{index}");
        }
    }
    let archive = pack(&facts)?;
    unpack(&archive[..])
        .and_then(|files| parse(&files))
        .context("this host does not fit in a snapshot")?;
    Ok(archive)
}

/// udev can name a device after its GUID, and an administrator after anything.
fn is_impersonal(name: &str) -> bool {
    let Some(rest) = USUAL_NAMES
        .split(' ')
        .find_map(|usual| name.strip_prefix(usual))
    else {
        return false;
    };
    let rest = rest
        .replace("_bond", "")
        .replace("_ib", "")
        .replace("_an", "");
    let is_short = |part: &str| part.len() <= 5 && part.bytes().all(|byte| byte.is_ascii_digit());
    rest.len() <= 16
        && rest
            .split(['_', 'P', 'f', 'o', 'p', 's', 'v'])
            .all(is_short)
}

/// The same facts give the same bytes.
fn pack(facts: &Facts) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    for (path, text) in [
        (VERSION_FILE, VERSION.to_string()),
        (FACTS_FILE, serde_json::to_string_pretty(facts)?),
    ] {
        let (mut header, text) = (tar::Header::new_ustar(), text + "\n");
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(0);
        archive.append_data(&mut header, path, text.as_bytes())?;
    }
    Ok(archive.into_inner()?.finish()?)
}

/// Whether `dir` is what `tar -x` makes of a snapshot, or holds that and is no host.
pub fn is_unpacked(dir: &Path) -> bool {
    let is_a_host = dir.join("proc").exists() || dir.join("sys").exists();
    !is_a_host && (dir.join(FACTS_FILE).exists() || dir.join("facts.json").exists())
}

/// Nothing is unpacked to the disk.
pub fn read(path: &Path) -> Result<Facts> {
    if !path.is_dir() {
        return parse(&unpack(File::open(path)?)?);
    }
    let (host, mut files) = (Host::new(path), HashMap::new());
    for name in [VERSION_FILE, FACTS_FILE] {
        let file = host
            .open(name)
            .or_else(|_| host.open(file_name(name.as_ref())));
        let bytes = read_at_most(file.with_context(|| format!("it has no {name}"))?)?;
        files.insert(
            name.into(),
            String::from_utf8(bytes).with_context(|| format!("{name} is damaged"))?,
        );
    }
    parse(&files)
}

fn read_at_most(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = reader.take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut bytes);
    ensure!(
        read.context("it is damaged")? as u64 <= MAX_UNPACKED_BYTES,
        "it unpacks to more than {}",
        rs_peermem_host::bytes(MAX_UNPACKED_BYTES)
    );
    Ok(bytes)
}

fn unpack(archive: impl Read) -> Result<HashMap<String, String>> {
    let bytes = read_at_most(archive)?;
    if !bytes.starts_with(&GZIP_MAGIC) {
        return files(&bytes);
    }
    ensure!(
        bytes.len() as u64 <= MAX_PACKED_BYTES,
        "it is larger than {}",
        rs_peermem_host::bytes(MAX_PACKED_BYTES)
    );
    files(&read_at_most(GzDecoder::new(&bytes[..]))?)
}

fn parse(files: &HashMap<String, String>) -> Result<Facts> {
    let file = |name: &str| files.get(name).with_context(|| format!("it has no {name}"));
    match file(VERSION_FILE)?.trim().parse::<u32>() {
        Ok(VERSION) => {}
        Ok(newer) if newer > VERSION => {
            bail!("its format is version {newer}; use a newer rs-peermem")
        }
        _ => bail!("{VERSION_FILE} is damaged"),
    }
    let facts: Facts = serde_json::from_str(file(FACTS_FILE)?)
        .with_context(|| format!("{FACTS_FILE} is damaged"))?;

    let modules = facts.running.modules.iter().flatten();
    let users = modules.clone().map(|module| module.users.len()).sum();
    let counts = [modules.count(), users, facts.installed.kernels.len()];
    ensure!(
        counts.iter().all(|count| *count <= MAX_ITEMS),
        "it lists more than {MAX_ITEMS} modules or kernels"
    );
    ensure!(
        facts.devices().count().max(facts.nics().count()) <= MAX_DEVICES,
        "it lists more than {MAX_DEVICES} devices"
    );
    ensure!(
        facts.gpus().count() <= MAX_GPUS,
        "it lists more than {MAX_GPUS} GPUs"
    );
    ensure!(
        facts.devices().all(|it| it.above.len() <= MAX_DEPTH),
        "a device is more than {MAX_DEPTH} bridges deep"
    );
    Ok(upgrade::to_current(facts))
}

fn files(unpacked: &[u8]) -> Result<HashMap<String, String>> {
    let (mut archive, mut files) = (tar::Archive::new(unpacked), HashMap::new());
    for (index, entry) in archive.entries()?.enumerate() {
        ensure!(
            index < MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} entries"
        );
        let mut entry = entry.context("it is damaged, or is no tar archive")?;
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
        let name = path
            .strip_prefix(".")
            .unwrap_or(&path)
            .display()
            .to_string();
        if [VERSION_FILE, FACTS_FILE].contains(&&*name) {
            let text =
                io::read_to_string(&mut entry).with_context(|| format!("{name} is damaged"))?;
            files.insert(name, text);
        }
    }
    Ok(files)
}
