// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files of the peer-memory clients, and whether they would load.

use super::{installed::Installed, running::Running, signature, system::System};
use crate::clients::OURS;
use crate::gpu_driver::is_nv_p2p;
use crate::imports::{Mismatch, Providers};
use crate::module_file::ModuleFile;
use crate::modules::{is_gpu_driver, is_peer_client, module_name, Modules};
use crate::peer_core::{ofed_builds, OFED_CORES};
use crate::Host;
use serde::{Deserialize, Serialize};
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Client {
    /// As modprobe knows it.
    pub name: String,
    /// Under the kernel's directory of modules.
    pub file: String,
    pub is_unreadable: bool,
    pub is_dma_buf_backend: bool,
    /// It imports nothing of nv-p2p or of the core, and fails every load.
    pub is_stub: bool,
    /// The rest is looked at only if the client is needed, and is not loaded or has a new provider.
    /// Each of these is an import, and the file that now has another version of it.
    pub changed: Vec<(String, String)>,
    /// Its imports that nothing installed exports.
    pub missing: Vec<String>,
    /// Its GPL-only imports, if the GPU driver is proprietary.
    pub gpl_only: Vec<String>,
    pub is_signed: bool,
    pub is_trusted: Option<bool>,
    /// It lacks the tag by which SUSE knows the modules that it supports.
    pub is_unsupported: bool,
}

impl Client {
    /// rs_peermem comes first, and is left out if the settings select NVIDIA's.
    pub fn all(
        host: &Host,
        modules: &Modules,
        system: &System,
        running: &Running,
        installed: &Installed,
    ) -> Vec<Self> {
        let is_idle = running.clients().is_empty() && running.rs_peermem_backend.is_none();
        let is_open = running.driver_is_open.filter(|_| is_idle);
        // This reads the GPU driver, which is large.
        let providers =
            LazyCell::new(|| host.checked(|| providers(host, modules, system, is_open)));
        let read = |path: PathBuf| {
            let name = module_name(&path)?;
            let Ok(module) = ModuleFile::read(host, &path) else {
                return Some(Self {
                    name,
                    is_unreadable: true,
                    ..Self::default()
                });
            };
            let imports = |test: fn(&str) -> bool| module.imports.iter().any(|it| test(it));
            let has_a_core = imports(|symbol| symbol.ends_with("_peer_memory_client"));
            let mut client = Self {
                file: path.strip_prefix(&modules.dir).ok()?.display().to_string(),
                is_dma_buf_backend: !has_a_core && imports(|symbol| symbol == "dma_buf_export"),
                is_stub: !has_a_core
                    && !imports(is_nv_p2p)
                    && module.info("depends").is_none_or(str::is_empty),
                is_signed: module.signature.is_some(),
                name,
                ..Self::default()
            };
            let is_needed = running.has_peer_core == Some(true) || client.is_dma_buf_backend;
            // NVIDIA's module may be loaded in place of ours, which would not load.
            let is_idle = is_idle || client.name == OURS && running.rs_peermem_backend.is_none();
            let may_mismatch = || is_idle || may_have_new_provider(host, modules, &path, installed);
            if is_needed && !client.is_stub && may_mismatch() {
                let mismatches = providers.iter().flat_map(|known| known.mismatches(&module));
                mismatches.for_each(|mismatch| client.note(mismatch, &modules.dir));
            }
            if is_needed && is_idle && !client.is_stub {
                client.is_unsupported = module.info("supported").is_none_or(|it| it == "no");
                let signature = module.signature.as_deref();
                client.is_trusted =
                    signature.map_or(Some(false), |it| signature::is_trusted(host, it, &path));
            }
            Some(client)
        };
        let files = modules.matching(is_peer_client);
        let names: BTreeSet<String> = files.iter().filter_map(|it| module_name(it)).collect();
        let mut clients: Vec<Self> = names
            .iter()
            .filter(|name| *name != OURS || !installed.selects_nvidias)
            .filter_map(|name| read(modules.named(name)?))
            .collect();
        clients.sort_by_key(|client| (client.name != OURS, client.is_stub));
        clients
    }

    fn note(&mut self, mismatch: Mismatch, dir: &Path) {
        match mismatch {
            Mismatch::Missing { symbol } => self.missing.push(symbol),
            Mismatch::GplOnly { symbol } => self.gpl_only.push(symbol),
            Mismatch::Version { symbol, provider } => {
                let file = match Path::new(&provider).strip_prefix(dir) {
                    Ok(file) => file.display().to_string(),
                    Err(_) => crate::file_name(provider.as_ref()),
                };
                self.changed.push((symbol, file));
            }
        }
    }
}

/// A client that is loaded suited the files that were there at the boot. If the time of that is not
/// known, only a precompiled driver changes with no rebuild of its clients.
fn may_have_new_provider(
    host: &Host,
    modules: &Modules,
    client: &Path,
    installed: &Installed,
) -> bool {
    let changed_at = |file: &Path| host.metadata(file).map_or(0, |metadata| metadata.ctime());
    let statistics = host.text("/proc/stat").unwrap_or_default();
    let boot = statistics
        .lines()
        .find_map(|line| line.strip_prefix("btime ")?.parse().ok());
    let since = boot.unwrap_or_else(|| match installed.dkms_has_gpu_driver {
        Some(false) => 0,
        _ => changed_at(client),
    });
    let files = modules.matching(|name| is_gpu_driver(name) || OFED_CORES.contains(&name));
    files.iter().any(|file| changed_at(file) > since)
}

fn providers(host: &Host, modules: &Modules, system: &System, is_open: Option<bool>) -> Providers {
    let mut providers = Providers::installed(host, modules, None);
    for build in ofed_builds(host)
        .iter()
        .filter(|build| build.kernel == system.kernel)
    {
        providers.assume(&build.exports(host).unwrap_or_default());
    }
    if let Some(is_open) = is_open {
        providers.proprietary = !is_open;
    }
    providers
}
