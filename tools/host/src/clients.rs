// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which peer-memory clients are loaded, and how rs_peermem is set.

use crate::sysfs::value;
use crate::{version_numbers, Host};
use rs_peermem_uapi::proc::{self, Record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io;

pub const OURS: &str = "rs_peermem";
/// Also rs_peermem's name in the kernel, when it is built as a drop-in.
pub const NVIDIAS: &str = "nvidia_peermem";
/// Mellanox's forerunner of NVIDIA's module.
pub const MELLANOXS: &str = "nv_peer_mem";
const PARAMETERS: [&str; 2] = ["peerdirect_support", "persistent_api_support"];
const FIRST_TO_MAP_THROUGH_IOMMU: [u64; 2] = [0, 3];

pub struct Clients {
    /// rs_peermem's name in the kernel, if it is loaded with either backend.
    pub ours: Option<&'static str>,
    pub others: Vec<&'static str>,
}

impl Clients {
    pub fn of(host: &Host) -> Self {
        Self::identify(
            |name| host.is_dir(format!("/sys/module/{name}")),
            host.is_dir(proc::DIR),
        )
    }

    /// Only the files in `/proc` tell the drop-in from NVIDIA's module.
    pub(crate) fn identify(is_loaded: impl Fn(&str) -> bool, has_proc_files: bool) -> Self {
        let ours = [OURS, NVIDIAS]
            .into_iter()
            .find(|name| has_proc_files && is_loaded(name));
        let mut others = vec![NVIDIAS, MELLANOXS];
        others.retain(|name| is_loaded(name) && Some(*name) != ours);
        Self { ours, others }
    }

    /// The parameters of rs_peermem if it is loaded, and else of NVIDIA's module.
    pub fn parameters(&self, host: &Host) -> BTreeMap<String, String> {
        let module = self.ours.unwrap_or(NVIDIAS);
        let read = |name: &str| value(host, format!("/sys/module/{module}/parameters/{name}"));
        let pair = |name: &str| Some((name.into(), read(name)?));
        PARAMETERS.into_iter().filter_map(pair).collect()
    }
}

/// The part of `/proc/driver/rs_peermem/status` that every user may see.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ModuleStatus {
    pub version: String,
    pub runtime: String,
    pub counters: BTreeMap<String, u64>,
    pub causes: BTreeMap<String, u64>,
    /// The kinds of pin that it offers, the default first.
    pub pins: Option<String>,
    #[serde(skip)]
    pub backend: Option<String>,
    /// That of `persistent_api_support`.
    #[serde(skip)]
    pub persistent_default: String,
}

impl ModuleStatus {
    /// `None` if the module is not loaded.
    pub fn of(host: &Host) -> Option<Self> {
        let text = value(host, proc::STATUS)?;
        let status = Record::of_status(&text);
        Some(Self {
            version: status.text("version").into(),
            runtime: status.text("runtime").into(),
            counters: proc::COUNTERS
                .map(|key| (key.into(), status.number(key)))
                .into(),
            causes: status
                .causes()
                .map(|(cause, count)| (cause.into(), count))
                .collect(),
            pins: status.get("pins").map(Into::into),
            backend: status.get("backends").map(Into::into),
            persistent_default: status.text("persistent_api_default").into(),
        })
    }

    /// Whether it maps GPU memory in a translating IOMMU, where the GPU driver does not.
    pub fn maps_through_iommu(&self) -> bool {
        version_numbers(&self.version)[..] >= FIRST_TO_MAP_THROUGH_IOMMU[..]
    }
}

/// The module's files in `/proc`.
pub struct ProcFiles {
    pub status: String,
    pub regions: String,
    pub failures: String,
}

impl ProcFiles {
    /// `None` if the module is not loaded.
    pub fn read(host: &Host) -> io::Result<Option<Self>> {
        if !host.is_dir(proc::DIR) {
            return Ok(None);
        }
        let read = |path: &str| {
            host.text(path)
                .map_err(|error| io::Error::other(format!("cannot read {path}: {error}")))
        };
        Ok(Some(Self {
            status: read(proc::STATUS)?,
            regions: read(proc::REGIONS)?,
            failures: read(proc::FAILURES)?,
        }))
    }
}
