// SPDX-License-Identifier: GPL-2.0 OR MIT

//! DMA addresses that the module works out from a pin's physical addresses, without the GPU driver.

#[cfg(rs_backend = "peer_memory")]
use super::bar1::Bar1;
use super::nv_p2p::page_size;
use super::segment::Segments;
use crate::runtime::dma::{DmaRuns, MemoryKind};
use crate::runtime::{Array, PciDevice};
use crate::stats::Cause;

/// The device must have stopped using the addresses when this is dropped.
pub(crate) struct OwnMapping {
    /// One for each page.
    addresses: Array<u64>,
    /// `None` for bus addresses, which need no mapping.
    _runs: Option<DmaRuns>,
}

impl OwnMapping {
    /// `pages` are physical addresses, in `bar1` unless the GPU is coherent.
    #[cfg(rs_backend = "peer_memory")]
    pub(super) fn new(
        mut pages: Array<u64>,
        bar1: Option<&Bar1>,
        device: &PciDevice,
    ) -> Result<Self, Cause> {
        let first = *pages.first().ok_or(Cause::EmptyRange)?;
        match bar1 {
            Some(bar1) if bar1.traffic_reaches_iommu(device, first)? => {
                Self::by_dma_api(pages, MemoryKind::Mmio, device)
            }
            Some(bar1) => {
                for page in pages.iter_mut() {
                    *page = bar1.bus_address(*page);
                }
                Ok(Self {
                    addresses: pages,
                    _runs: None,
                })
            }
            None if crate::runtime::dma::has_struct_page(first) => {
                Self::by_dma_api(pages, MemoryKind::Ram, device)
            }
            None => Err(Cause::MapUnsupported),
        }
    }

    /// Maps each physically contiguous run of `pages` whole, so that the NIC gets it as one segment.
    pub(super) fn by_dma_api(
        pages: Array<u64>,
        kind: MemoryKind,
        device: &PciDevice,
    ) -> Result<Self, Cause> {
        let physical_runs = Segments::new(&pages)?;
        let no_memory = |_| Cause::NoMemory;
        let mut addresses = Array::from_fn(pages.len(), |_| 0).map_err(no_memory)?;
        let mut runs =
            DmaRuns::with_capacity(device, kind, physical_runs.len()).map_err(no_memory)?;

        let mut slots = addresses.iter_mut();
        for run in physical_runs {
            let start = runs.push(run).ok_or(Cause::DmaMapFailed)?;
            let page_count = u64::from(run.len).wrapping_shr(page_size().trailing_zeros());
            for (page, slot) in (0..page_count).zip(&mut slots) {
                *slot = start.wrapping_add(page.wrapping_mul(page_size()));
            }
        }
        Ok(Self {
            addresses,
            _runs: Some(runs),
        })
    }

    /// The DMA address of each page.
    pub(crate) fn addresses(&self) -> &[u64] {
        &self.addresses
    }
}
