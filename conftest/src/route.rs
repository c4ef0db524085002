// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which backend a host can have.

use crate::{Backend, GpuDriver, Kernel, Origin, PeerCore, Refusal};
use std::path::Path;

/// A kernel whose RDMA core imports dma-bufs has both.
const DMA_BUF_SYMBOLS: [&str; 2] = ["dma_buf_export", "ib_umem_dmabuf_get"];

const INSTALL_OFED: &str =
    "install DOCA-OFED (mlnx-ofed-kernel-dkms) for that kernel, or set OFED_DIR to its build";

#[derive(Debug)]
pub enum Route {
    PeerMemory(PeerCore),
    DmaBuf,
}

impl Route {
    /// `core` is the peer-memory core, or the evidence that there is none. `driver` is `None` if
    /// it is missing, which its own refusal says.
    pub(crate) fn choose(
        wanted: Option<Backend>,
        kernel: &Kernel,
        driver: Option<&GpuDriver>,
        core: Result<PeerCore, Vec<String>>,
    ) -> Result<Self, Refusal> {
        let no_core = match (wanted, core) {
            (Some(Backend::DmaBuf), _) => None,
            (_, Ok(core)) => return Ok(Self::PeerMemory(core)),
            (_, Err(evidence)) => Some(evidence),
        };
        let release = &kernel.release;
        let refusal = match (wanted, no_core, dma_buf_obstacle(kernel, driver)) {
            (Some(Backend::PeerMemory), Some(evidence), _) => Refusal::new(
                format!("kernel {release} has no peer-memory core"),
                evidence,
                INSTALL_OFED,
            ),
            (_, _, None) => return Ok(Self::DmaBuf),
            (_, None, Some((obstacle, remedy))) => Refusal::new(
                format!("kernel {release} cannot have the dma-buf backend"),
                [obstacle],
                remedy,
            ),
            (_, Some(evidence), Some((obstacle, remedy))) => Refusal::new(
                format!("no backend for kernel {release}: neither peer memory nor dma-buf"),
                evidence.into_iter().chain([obstacle]),
                format!("{INSTALL_OFED}; or, for dma-buf, {remedy}"),
            ),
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
fn dma_buf_obstacle(kernel: &Kernel, driver: Option<&GpuDriver>) -> Option<(String, &'static str)> {
    let is_missing = |symbol: &&str| kernel.exports.iter().all(|export| export.symbol != *symbol);
    if let Some(symbol) = DMA_BUF_SYMBOLS.into_iter().find(is_missing) {
        return Some((
            format!("kernel {} does not export {symbol}", kernel.release),
            "use Linux 5.12 or later, with CONFIG_INFINIBAND_USER_ACCESS",
        ));
    }
    if driver.is_some_and(|driver| driver.is_tegra) {
        return Some((
            "Jetson's nv-p2p cannot map one pin for several importers".into(),
            "there is no way on Jetson",
        ));
    }
    driver.filter(|driver| driver.proprietary).map(|driver| {
        let module = driver.module.display();
        (
            format!("dma-buf is GPL-only, and {module} is the proprietary GPU driver"),
            "install the open GPU driver (Turing and later; on Debian, nvidia-open-kernel-dkms)",
        )
    })
}
