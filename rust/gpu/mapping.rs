// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A persistent pin's DMA addresses for one device.

use super::bar1::Bar1;
use super::driver_mapping::DriverMapping;
use super::own_mapping::OwnMapping;
use super::page_table::PageTable;
use crate::runtime::{dma::MemoryKind, Arc, PciDevice};
use crate::stats::Failure;

/// Keeps the pages pinned. The device must have stopped using the addresses when this is dropped.
pub(crate) struct Mapping(Source);

enum Source {
    Driver(DriverMapping),
    /// The fields are dropped in order, so the mapping ends before the pin.
    Own {
        mapping: OwnMapping,
        _table: Arc<PageTable>,
    },
}

impl Mapping {
    /// The GPU driver is always asked first, because it knows the chipsets that cannot carry
    /// peer-to-peer traffic. From Linux 6.12, drivers up to 595 then skip the DMA API and return
    /// bus addresses, which an IOMMU would block.
    pub(super) fn new(table: &Arc<PageTable>, device: &PciDevice) -> Result<Self, Failure> {
        let by_driver = DriverMapping::new(table, device.clone())?;
        if !is_blocked_by_iommu(&by_driver, table, device)? {
            return Ok(Self(Source::Driver(by_driver)));
        }
        drop(by_driver);
        let pages = table.physical_addresses()?;
        Ok(Self(Source::Own {
            mapping: OwnMapping::by_dma_api(pages, MemoryKind::Mmio, device)?,
            _table: table.clone(),
        }))
    }

    /// The DMA address of each page.
    pub(crate) fn addresses(&self) -> Result<&[u64], Failure> {
        match &self.0 {
            Source::Driver(mapping) => mapping.addresses(),
            Source::Own { mapping, .. } => Ok(mapping.addresses()),
        }
    }
}

/// The driver treats all of a table's pages alike, so the first tells whether it has mapped them.
fn is_blocked_by_iommu(
    mapping: &DriverMapping,
    table: &PageTable,
    device: &PciDevice,
) -> Result<bool, Failure> {
    let given = mapping.addresses()?.first().copied();
    let Some(physical) = table.first_physical_address() else {
        return Ok(false);
    };
    match Bar1::containing(physical) {
        Some(bar1) if given == Some(bar1.bus_address(physical)) => {
            Ok(bar1.traffic_reaches_iommu(device, physical)?)
        }
        _ => Ok(false),
    }
}
