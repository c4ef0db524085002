// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The peer-memory core, which OFED has, and some distributions' kernels.

use crate::host::{self, Host};
use crate::{symvers, Export, Kernel, Options, Refusal};
use std::fs;
use std::path::{Path, PathBuf};

const SYMBOLS: [&str; 2] = [
    "ib_register_peer_memory_client",
    "ib_unregister_peer_memory_client",
];

#[derive(Debug)]
pub struct PeerCore {
    /// OFED's directory, or `None` for a core in the kernel itself.
    pub ofed_dir: Option<PathBuf>,
    pub exports: Vec<Export>,
}

impl PeerCore {
    /// OFED's modules replace the kernel's, so its core comes first. The inner error is the
    /// evidence that there is none.
    pub(crate) fn find(
        host: &Host,
        kernel: &Kernel,
        options: &Options,
    ) -> Result<Result<Self, Vec<String>>, Refusal> {
        if let Some(dir) = &options.ofed_dir {
            return Self::of_ofed(dir).map(Ok).map_err(|evidence| {
                let remedy = "set OFED_DIR to a directory like /usr/src/ofa_kernel/x86_64/RELEASE";
                Refusal::new("OFED_DIR has no peer-memory core", [evidence], remedy)
            });
        }

        let release = &kernel.release;
        let mut evidence = vec![format!("kernel {release} does not export {}", SYMBOLS[0])];
        let builds = ofed_builds(host);
        if builds.is_empty() {
            evidence.push(format!(
                "there is no OFED in {}",
                host.path("/usr/src/ofa_kernel").display()
            ));
        }
        for dir in builds {
            match ofed_release(&dir) {
                Some(found) if found == *release => match Self::of_ofed(&dir) {
                    Ok(core) => return Ok(Ok(core)),
                    Err(reason) => evidence.push(reason),
                },
                Some(found) => evidence.push(format!("{} is for kernel {found}", dir.display())),
                None => evidence.push(format!("{} does not name its kernel", dir.display())),
            }
        }

        let core = entry_points(&kernel.exports).map(|exports| Self {
            ofed_dir: None,
            exports,
        });
        Ok(core.ok_or(evidence))
    }

    fn of_ofed(dir: &Path) -> Result<Self, String> {
        let file = dir.join("Module.symvers");
        let all = symvers::read(dir).map_err(|error| format!("{}: {error}", file.display()))?;
        let exports = entry_points(&all)
            .ok_or_else(|| format!("{} lacks {}", file.display(), SYMBOLS.join(" or ")))?;
        Ok(Self {
            ofed_dir: Some(dir.to_owned()),
            exports,
        })
    }
}

fn entry_points(exports: &[Export]) -> Option<Vec<Export>> {
    let find = |symbol: &&str| {
        exports
            .iter()
            .find(|export| export.symbol == *symbol)
            .cloned()
    };
    SYMBOLS.iter().map(find).collect()
}

/// The places where OFED's releases have kept the result of their build for one kernel.
fn ofed_builds(host: &Host) -> Vec<PathBuf> {
    let parents = ["ofa_kernel/x86_64", "ofa_kernel-dkms/x86_64", "ofa_kernel"];
    parents
        .iter()
        .flat_map(|parent| host::entries(&host.path("/usr/src").join(parent)))
        .filter(|dir| dir.is_dir() && !dir.ends_with("x86_64"))
        .collect()
}

/// `default` can be any kernel's, and another's symbol versions would fail only at the load.
fn ofed_release(dir: &Path) -> Option<String> {
    if !dir.ends_with("default") {
        return Some(host::file_name(dir));
    }
    let settings = fs::read_to_string(dir.join("configure.mk.kernel")).ok()?;
    settings
        .lines()
        .find_map(|line| line.strip_prefix("KVERSION="))
        .map(Into::into)
}
