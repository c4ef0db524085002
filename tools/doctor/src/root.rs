// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `--root` and `--baseline` name: a host's files, or a snapshot.

use crate::snapshot;
use anyhow::{ensure, Context, Result};
use rs_peermem_host::facts::Facts;
use rs_peermem_host::Host;
use std::path::Path;

pub fn host_at(root: &Path) -> Result<Host> {
    root.read_dir()
        .with_context(|| format!("cannot read {}", root.display()))?;
    Ok(Host::new(root))
}

/// `root` is a host's directory, or a snapshot.
pub fn facts_of(root: &Path) -> Result<Facts> {
    let metadata = root
        .metadata()
        .with_context(|| format!("cannot read {}", root.display()))?;
    if metadata.is_dir() && !snapshot::is_unpacked(root) {
        return Ok(Facts::gather(&host_at(root)?));
    }
    ensure!(
        metadata.is_file() || metadata.is_dir(),
        "{} is neither a directory nor a snapshot",
        root.display()
    );
    snapshot::read(root).with_context(|| format!("cannot use {} as a snapshot", root.display()))
}

/// The facts of `--baseline`, if that is given.
pub fn baseline(root: Option<&Path>) -> Result<Option<Facts>> {
    root.map(comparable_facts_of).transpose()
}

/// Like [`facts_of`], for a comparison, which would pass a host that has no facts.
pub(crate) fn comparable_facts_of(root: &Path) -> Result<Facts> {
    let facts = facts_of(root)?;
    let why = match root.is_dir() && facts.system.kernel.is_none() {
        true => "is a directory, and neither a host's root nor an unpacked snapshot",
        false => "does not list the host's PCI and RDMA devices",
    };
    ensure!(facts.lists_its_devices(), "{} {why}", root.display());
    Ok(facts)
}
