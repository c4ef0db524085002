// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which backend a host can have.

use crate::distro::Distro;
use crate::driver_packages::DriverPackages;
use crate::gpu_driver::GpuDriver;
use crate::kernel::Kernel;
use crate::options::Backend;
use crate::peer_core::{installed_ofed_release, Origin, PeerCore};
use crate::{Diagnostic, Host, Step};
use std::path::Path;

/// A kernel whose RDMA core imports dma-bufs has both.
const DMA_BUF_SYMBOLS: [&str; 2] = ["dma_buf_export", "ib_umem_dmabuf_get"];

#[derive(Debug)]
pub enum BuildPlan {
    PeerMemory(PeerCore),
    DmaBuf,
}

impl BuildPlan {
    /// `core` is the peer-memory core, or the evidence that there is none. `driver` is `None` if
    /// it is missing, which its own refusal says.
    pub(crate) fn choose(
        host: &Host,
        wanted: Option<Backend>,
        kernel: &Kernel,
        driver: Option<&GpuDriver>,
        core: Result<PeerCore, Vec<String>>,
    ) -> Result<Self, Diagnostic> {
        let no_core = match (wanted, core) {
            (Some(Backend::DmaBuf), _) => None,
            (_, Ok(core)) => return Ok(Self::PeerMemory(core)),
            (_, Err(evidence)) => Some(evidence),
        };
        let release = &kernel.release;
        let no_core_error = |summary: String, evidence: Vec<String>| {
            let advice = "install DOCA-OFED for that kernel, or set OFED_DIR to its build";
            Diagnostic::new(summary, evidence, advice).steps(
                Distro::of(host).install_ofed_modules(installed_ofed_release(host).as_deref()),
            )
        };
        let refusal = match (wanted, no_core, dma_buf_obstacle(host, kernel, driver)) {
            (Some(Backend::PeerMemory), Some(evidence), _) => no_core_error(
                format!("kernel {release} has no peer-memory core"),
                evidence,
            ),
            (_, _, None) => return Ok(Self::DmaBuf),
            (_, None, Some((obstacle, fix))) => {
                let summary = format!("kernel {release} cannot have the dma-buf backend");
                Diagnostic::error((), summary).because(obstacle).steps(fix)
            }
            (_, Some(evidence), Some((obstacle, fix))) => no_core_error(
                format!("no backend for kernel {release}: neither peer memory nor dma-buf"),
                evidence,
            )
            .because(obstacle)
            .steps(fix),
        };
        Err(refusal)
    }

    pub fn backend(&self) -> Backend {
        match self {
            Self::PeerMemory(_) => Backend::PeerMemory,
            Self::DmaBuf => Backend::DmaBuf,
        }
    }

    /// OFED's directory, if the build is against its headers.
    pub fn ofed_dir(&self) -> Option<&Path> {
        match &self.peer_core()?.origin {
            Origin::Ofed(dir) => Some(dir),
            _ => None,
        }
    }

    pub fn peer_core(&self) -> Option<&PeerCore> {
        match self {
            Self::PeerMemory(core) => Some(core),
            Self::DmaBuf => None,
        }
    }
}

/// What rules the dma-buf backend out, and what to do about that.
fn dma_buf_obstacle(
    host: &Host,
    kernel: &Kernel,
    driver: Option<&GpuDriver>,
) -> Option<(String, Vec<Step>)> {
    let is_missing = |symbol: &&str| kernel.exports.iter().all(|export| export.symbol != *symbol);
    if let Some(symbol) = DMA_BUF_SYMBOLS.into_iter().find(is_missing) {
        return Some((
            format!("kernel {} does not export {symbol}", kernel.release),
            vec![Step::note(
                "for dma-buf, use Linux 5.12 or later, with CONFIG_INFINIBAND_USER_ACCESS",
            )],
        ));
    }
    if driver.is_some_and(|driver| driver.is_tegra) {
        return Some((
            "Jetson's nv-p2p cannot map one pin for several importers".into(),
            vec![Step::note("Jetson can have only the peer-memory backend")],
        ));
    }
    driver.filter(|driver| driver.proprietary).map(|driver| {
        let module = driver.module.display();
        (
            format!("dma-buf is GPL-only, and {module} is the proprietary GPU driver"),
            vec![
                Step::note("for dma-buf, install the open GPU driver (Turing and later)"),
                DriverPackages::of(host).switch_to_open(&Distro::of(host), &driver.version),
            ],
        )
    })
}
