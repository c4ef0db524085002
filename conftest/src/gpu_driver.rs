// SPDX-License-Identifier: GPL-2.0 OR MIT

//! NVIDIA's driver: its module for the symbol versions, and its source for the headers.

use crate::host::{self, Host};
use crate::{Export, Kernel, ModuleFile, Options, Refusal};
use std::fs;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

pub(crate) const HEADERS: [&str; 2] = ["nvidia/nv-p2p.h", "nvidia-peermem/peer_mem.h"];

/// The licences that the kernel lets use GPL-only symbols.
const FREE_LICENCES: [&str; 6] = [
    "GPL",
    "GPL v2",
    "GPL and additional rights",
    "Dual BSD/GPL",
    "Dual MIT/GPL",
    "Dual MPL/GPL",
];

#[derive(Debug)]
pub struct GpuDriver {
    pub version: String,
    /// A module that imports from such a driver may import no GPL-only symbol.
    pub proprietary: bool,
    pub module: PathBuf,
    /// The directory that holds `nvidia/` and `nvidia-peermem/`.
    pub source: PathBuf,
    /// The nv-p2p functions.
    pub exports: Vec<Export>,
}

impl GpuDriver {
    pub(crate) fn find(host: &Host, kernel: &Kernel, options: &Options) -> Result<Self, Refusal> {
        let (path, module) = find_module(host, kernel, options.nvidia_ko.as_deref())?;
        let version = module.info("version").unwrap_or("unknown").to_owned();
        let licence = module.info("license").unwrap_or_default();
        Ok(Self {
            proprietary: !FREE_LICENCES.contains(&licence),
            source: find_source(host, &version, options.nvidia_src.as_deref())?,
            exports: module.exports.into_iter().filter(is_nv_p2p).collect(),
            module: path,
            version,
        })
    }
}

fn is_nv_p2p(export: &Export) -> bool {
    export.symbol.starts_with("nvidia_p2p_")
}

fn find_module(
    host: &Host,
    kernel: &Kernel,
    given: Option<&Path>,
) -> Result<(PathBuf, ModuleFile), Refusal> {
    let modules = host.path("/lib/modules").join(&kernel.release);
    let (candidates, mut evidence) = match given {
        Some(path) => (vec![path.to_owned()], Vec::new()),
        None => (
            modules_named_nvidia(&modules),
            vec![format!("looked in {}", modules.display())],
        ),
    };
    let mut found = Vec::new();
    for path in candidates {
        match read_module(&path, kernel) {
            Ok(module) => found.push((path, module)),
            Err(reason) => evidence.push(format!("{}: {reason}", path.display())),
        }
    }
    if found.len() > 1 {
        return Err(Refusal::new(
            format!("kernel {} has more than one NVIDIA driver", kernel.release),
            found.iter().map(|(path, _)| path.display().to_string()),
            "set NVIDIA_KO to the one that will be loaded",
        ));
    }
    found.pop().ok_or_else(|| {
        Refusal::new(
            format!("found no NVIDIA driver for kernel {}", kernel.release),
            evidence,
            "install the driver for that kernel (on Debian, nvidia-open-kernel-dkms), \
             or set NVIDIA_KO to its nvidia.ko",
        )
    })
}

/// Debian renames the file, to `nvidia-current-open.ko` for one, so any such name will do. The
/// driver's other modules are left out only to save reading them.
fn modules_named_nvidia(dir: &Path) -> Vec<PathBuf> {
    let siblings = ["-drm", "-modeset", "-peermem", "-uvm"];
    let is_candidate = |path: &PathBuf| {
        host::file_name(path)
            .split_once(".ko")
            .is_some_and(|(stem, compression)| {
                (stem == "nvidia" || stem.starts_with("nvidia-"))
                    && !siblings.iter().any(|sibling| stem.ends_with(sibling))
                    && ["", ".gz", ".xz", ".zst"].contains(&compression)
            })
    };
    let files = WalkDir::new(dir).sort_by_file_name().into_iter().flatten();
    files
        .map(walkdir::DirEntry::into_path)
        .filter(is_candidate)
        .collect()
}

fn read_module(path: &Path, kernel: &Kernel) -> Result<ModuleFile, String> {
    let module = ModuleFile::read(path).map_err(|error| error.to_string())?;
    if !module.exports.iter().any(is_nv_p2p) {
        return Err("it exports no nvidia_p2p function".into());
    }
    let unversioned = |export: &Export| is_nv_p2p(export) && export.crc == 0;
    if kernel.has("MODVERSIONS") && module.exports.iter().any(unversioned) {
        return Err("its symbol versions are missing, or stored as before Linux 5.19".into());
    }
    match module
        .info("vermagic")
        .and_then(|magic| magic.split(' ').next())
    {
        Some(release) if release != kernel.release => Err(format!("it is for kernel {release}")),
        _ => Ok(module),
    }
}

fn find_source(host: &Host, version: &str, given: Option<&Path>) -> Result<PathBuf, Refusal> {
    let sources = host.path("/usr/src");
    let (trees, mut evidence) = match given {
        Some(tree) => (vec![tree.to_owned()], Vec::new()),
        None => {
            let mut trees = host::entries(&sources);
            trees.retain(|tree| host::file_name(tree).starts_with("nvidia"));
            (
                trees,
                vec![format!("looked in {}/nvidia*", sources.display())],
            )
        }
    };
    for tree in trees {
        match source_in(&tree, version) {
            Ok(source) => return Ok(source),
            Err(reason) => evidence.push(format!("{}: {reason}", tree.display())),
        }
    }
    Err(Refusal::new(
        format!("found no source for version {version} of the NVIDIA driver"),
        evidence,
        "install the driver's DKMS or source package in that version, \
         or set NVIDIA_SRC to the directory that holds its nvidia/nv-p2p.h",
    ))
}

/// The tables' layout changes between versions, so only the installed driver's own source will do.
fn source_in(tree: &Path, version: &str) -> Result<PathBuf, String> {
    let source = [
        tree.to_owned(),
        tree.join("kernel-open"),
        tree.join("kernel"),
    ]
    .into_iter()
    .find(|dir| HEADERS.iter().all(|header| dir.join(header).is_file()))
    .ok_or_else(|| format!("it does not have both {}", HEADERS.join(" and ")))?;
    match source_version(&source) {
        Some(found) if found == version => Ok(source),
        Some(found) => Err(format!("it is version {found}")),
        None => Err("it has no Kbuild file that states NV_VERSION_STRING".into()),
    }
}

fn source_version(source: &Path) -> Option<String> {
    let kbuild = fs::read_to_string(source.join("Kbuild")).ok()?;
    let (_, rest) = kbuild.split_once(r#"NV_VERSION_STRING=\""#)?;
    Some(rest.split_once('\\')?.0.to_owned())
}
