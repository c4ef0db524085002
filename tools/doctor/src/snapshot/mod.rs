// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes and reads snapshots.
//!
//! A snapshot is a gzipped tar archive of two files: its format's version, and [`Facts`] as JSON.
//! The reader also takes it gunzipped, or unpacked.

mod unpack;
mod upgrade;

use anyhow::{bail, ensure, Context, Result};
use flate2::{write::GzEncoder, Compression};
use rs_peermem_host::facts::Facts;
use std::fs::File;
use std::path::Path;
use unpack::{Files, FACTS_FILE, VERSION_FILE};

const VERSION: u32 = 1;

const MAX_DEVICES: usize = 8192;
/// Of the modules, their users, or the kernels.
const MAX_ITEMS: usize = 1024;
const MAX_GPUS: usize = 128;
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
    unpack::archive(&archive[..])
        .and_then(|files| parse(&files))
        .context("this host does not fit in a snapshot")?;
    Ok(archive)
}

/// udev can name a device after its GUID, and an administrator after anything.
fn is_impersonal(name: &str) -> bool {
    let mut usual = USUAL_NAMES.split(' ');
    let Some(rest) = usual.find_map(|usual| name.strip_prefix(usual)) else {
        return false;
    };
    let rest = rest
        .replace("_bond", "")
        .replace("_ib", "")
        .replace("_an", "");
    let is_short = |part: &str| part.len() <= 5 && part.bytes().all(|byte| byte.is_ascii_digit());
    let mut parts = rest.split(['_', 'P', 'f', 'o', 'p', 's', 'v']);
    rest.len() <= 16 && parts.all(is_short)
}

fn pack(facts: &Facts) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    for (path, text) in [
        (VERSION_FILE, VERSION.to_string()),
        (FACTS_FILE, serde_json::to_string_pretty(facts)?),
    ] {
        let (mut header, text) = (tar::Header::new_ustar(), text + "\n");
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(facts.taken_at.unwrap_or(0));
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
    parse(&match path.is_dir() {
        true => unpack::directory(path)?,
        false => unpack::archive(File::open(path)?)?,
    })
}

fn parse(files: &Files) -> Result<Facts> {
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
    let items = facts
        .installed
        .kernels
        .len()
        .max(modules.count())
        .max(users);
    let devices = facts.devices().count().max(facts.nics().count());
    for (count, limit, what) in [
        (items, MAX_ITEMS, "modules or kernels"),
        (devices, MAX_DEVICES, "devices"),
        (facts.gpus().count(), MAX_GPUS, "GPUs"),
    ] {
        ensure!(count <= limit, "it lists more than {limit} {what}");
    }
    ensure!(
        facts.devices().all(|it| it.above.len() <= MAX_DEPTH),
        "a device is more than {MAX_DEPTH} bridges deep"
    );
    Ok(upgrade::to_current(facts))
}
