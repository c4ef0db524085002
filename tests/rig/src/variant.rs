// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Other releases of the GPU driver and of OFED, as far as their headers go.
//!
//! Debian 13 has only driver 550, so the others' `nv-p2p.h` is made from that one, by the changes
//! that tell them apart.

use crate::cache::updated;
use crate::provision::NvidiaSource;
use anyhow::{ensure, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Debian,
    Driver470,
    Driver515,
    Driver580,
    Ofed49,
    NoOfed,
    Tegra,
}

impl Variant {
    pub fn name(self) -> &'static str {
        match self {
            Self::Debian => "debian",
            Self::Driver470 => "470",
            Self::Driver515 => "515",
            Self::Driver580 => "580",
            Self::Ofed49 => "ofed-4.9",
            Self::NoOfed => "dma-buf",
            Self::Tegra => "jetson",
        }
    }

    /// The driver's source on such a host. Only 580 has a version number of its own.
    pub fn nvidia_source(self, debian: &NvidiaSource) -> Result<NvidiaSource> {
        let macro_name = "NVIDIA_P2P_CAP_GET_PAGES_PERSISTENT_API";
        let no_functions = ("_pages_persistent", "_pages_unknown");
        let edits = match self {
            Self::Debian | Self::Ofed49 | Self::NoOfed | Self::Tegra => return Ok(debian.clone()),
            Self::Driver470 => [(macro_name, "NVIDIA_P2P_UNKNOWN"), no_functions],
            Self::Driver515 => [
                (macro_name, "NVIDIA_P2P_CAP_PERSISTENT_PAGES"),
                no_functions,
            ],
            Self::Driver580 => [
                ("0x00010002", "0x00020000"),
                ("*gpu_uuid;", "*gpu_uuid; uint32_t flags;"),
            ],
        };

        let version = match self {
            Self::Driver580 => "580.0.0",
            _ => &debian.version,
        };
        let name = format!("nvidia-variants/{}", self.name());
        let title = format!("Making the headers of driver {}", self.name());
        let dir = updated(&name, &title, &[], |sh| {
            let mut header = sh.read_file(debian.dir.join("nvidia/nv-p2p.h"))?;
            for (old, new) in edits {
                ensure!(
                    header.contains(old),
                    "Debian's nv-p2p.h no longer has {old}"
                );
                header = header.replace(old, new);
            }
            let kbuild = sh
                .read_file(debian.dir.join("Kbuild"))?
                .replace(&debian.version, version);
            let peer_mem = "nvidia-peermem/peer_mem.h";
            let files = [
                ("Kbuild", kbuild),
                ("nvidia/nv-p2p.h", header),
                (peer_mem, sh.read_file(debian.dir.join(peer_mem))?),
            ];
            for (file, content) in files {
                sh.write_file(file, content)?;
            }
            Ok(())
        })?;
        Ok(NvidiaSource {
            dir,
            version: version.into(),
        })
    }

    /// OFED's own `peer_mem.h`. NVIDIA's is a copy of a recent one.
    pub fn core_header(self, debian: &NvidiaSource) -> Result<String> {
        let header = std::fs::read_to_string(debian.dir.join("nvidia-peermem/peer_mem.h"))?;
        Ok(match self {
            Self::Ofed49 => header.replace("peer_memory_client_ex", "unknown"),
            _ => header,
        })
    }
}
