// SPDX-License-Identifier: GPL-2.0 OR MIT

//! DMA addresses that the module works out from a pin's physical addresses, without the GPU driver.

use super::bar1::Bar1;
use super::nv_p2p::page_size;
use super::segment::Segments;
use crate::runtime::dma::{has_struct_page, DmaRuns, MemoryKind};
use crate::runtime::PciDevice;
use crate::stats::Cause;

/// Of a callback pin. The device must have stopped using the addresses when this is dropped.
#[cfg(rs_backend = "peer_memory")]
pub(crate) struct OwnMapping {
    pub(super) addresses: crate::runtime::Array<u64>,
    pub(super) _runs: Option<DmaRuns>,
}

#[cfg(rs_backend = "peer_memory")]
impl OwnMapping {
    /// The DMA address of each page.
    pub(crate) fn addresses(&self) -> &[u64] {
        &self.addresses
    }
}

/// Replaces each physical address in `pages` with the one that `device` must use. They are of one
/// GPU, and in `bar1` unless that GPU is coherent. Bus addresses need no `DmaRuns`.
pub(super) fn map_for_device(
    pages: &mut [u64],
    bar1: Option<&Bar1>,
    device: &PciDevice,
) -> Result<Option<DmaRuns>, Cause> {
    let first = *pages.first().ok_or(Cause::EmptyRange)?;
    let kind = match bar1 {
        Some(bar1) if bar1.traffic_reaches_iommu(device, first)? => MemoryKind::Mmio,
        Some(bar1) => {
            for page in pages {
                *page = bar1.bus_address(*page);
            }
            return Ok(None);
        }
        None if has_struct_page(first) => MemoryKind::Ram,
        None => return Err(Cause::MapUnsupported),
    };
    map_by_dma_api(pages, kind, device).map(Some)
}

/// The same, through the DMA API. Each physically contiguous run is mapped whole, so that the NIC
/// gets it as one segment.
pub(super) fn map_by_dma_api(
    pages: &mut [u64],
    kind: MemoryKind,
    device: &PciDevice,
) -> Result<DmaRuns, Cause> {
    let physical_runs = Segments::new(pages)?;
    let runs = DmaRuns::with_capacity(device, kind, physical_runs.len());
    let mut runs = runs.map_err(|_| Cause::NoMemory)?;
    for run in physical_runs {
        runs.push(run).ok_or(Cause::DmaMapFailed)?;
    }

    let mut slots = pages.iter_mut();
    for run in runs.iter() {
        let page_count = u64::from(run.len).wrapping_shr(page_size().trailing_zeros());
        for (page, slot) in (0..page_count).zip(&mut slots) {
            *slot = run.address.wrapping_add(page.wrapping_mul(page_size()));
        }
    }
    Ok(runs)
}
