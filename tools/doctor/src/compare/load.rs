// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the snapshots, names their nodes, and reads them.

use super::profile::Profile;
use crate::root;
use anyhow::{Context, Result};
use itertools::Itertools;
use rs_peermem_host::facts::Facts;
use rs_peermem_host::file_name;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, thread};

const DEFAULT_NAME: &str = "rs-peermem-snapshot";
/// Of directories below one that is given.
const MAX_DEPTH: usize = 8;

pub struct Node {
    pub name: String,
    pub profile: Result<Profile>,
}

pub fn nodes(paths: &[PathBuf], profile: &(dyn Fn(&Facts) -> Profile + Sync)) -> Result<Vec<Node>> {
    let (mut files, mut seen) = (Vec::new(), BTreeSet::new());
    for path in paths {
        path.metadata()
            .with_context(|| format!("cannot read {}", path.display()))?;
        find(path, MAX_DEPTH, &mut seen, &mut files);
    }
    let uses = files.iter().counts_by(|file| node_name(file));

    let read = |path: &PathBuf| Node {
        name: Some(node_name(path))
            .filter(|name| uses[name] == 1)
            .unwrap_or(path.display().to_string()),
        profile: root::comparable_facts_of(path).map(|facts| profile(&facts)),
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    Ok(thread::scope(|scope| {
        let shares = files.chunks(files.len().div_ceil(cores).max(1));
        let readers: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().map(read).collect::<Vec<_>>()))
            .collect();
        let shares = readers
            .into_iter()
            .map(|reader| reader.join().expect("a reader has panicked"));
        shares.flatten().collect()
    }))
}

/// A directory that is empty, too deep or unreadable is kept, so that it is reported.
fn find(path: &Path, depth: usize, seen: &mut BTreeSet<PathBuf>, files: &mut Vec<PathBuf>) {
    if !seen.insert(path.canonicalize().unwrap_or(path.into())) {
        return;
    }
    let is_one_node = path.join("facts.json").exists() || path.join("proc").exists();
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let entries: Vec<PathBuf> = entries
        .take_while(|_| !is_one_node && depth > 0)
        .map(|entry| entry.path())
        .filter(|entry| !file_name(entry).starts_with('.'))
        .sorted()
        .collect();
    if entries.is_empty() {
        files.push(path.into());
    }
    for entry in entries {
        find(&entry, depth - 1, seen, files);
    }
}

/// The file's name less its extensions, or its directory's if the file has the default name.
fn node_name(path: &Path) -> String {
    let name = file_name(path);
    let extensions = [".tar.gz", ".tgz", ".tar"];
    let stem = extensions
        .iter()
        .find_map(|it| name.strip_suffix(it))
        .unwrap_or(&name);
    let dir = path
        .parent()
        .and_then(|dir| Path::new(".").join(dir).canonicalize().ok());
    match dir {
        Some(dir) if stem == DEFAULT_NAME => file_name(&dir),
        _ => stem.into(),
    }
}
