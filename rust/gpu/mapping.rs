// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A persistent pin's DMA addresses for one device.

use super::bar1::Bar1;
use super::driver_mapping::DriverMapping;
use super::own_mapping::{map_by_dma_api, map_for_device};
use super::page_table::PageTable;
use super::pieces::Pieces;
use crate::runtime::dma::{DmaRuns, MemoryKind};
use crate::runtime::{Arc, Array, List, PciDevice};
use crate::stats::{Cause, Failure};
use core::iter;

/// Keeps the pages pinned. The device must have stopped using the addresses when this is dropped.
pub(crate) struct Mapping(Source);

/// The fields are dropped in order, so a mapping ends before its pins.
enum Source {
    Driver(DriverMapping),
    Own {
        addresses: Array<u64>,
        _runs: DmaRuns,
        _table: Arc<PageTable>,
    },
    Pieces {
        addresses: Array<u64>,
        _runs: List<DmaRuns>,
        _by_driver: List<DriverMapping>,
        _pieces: Arc<Pieces>,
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
        let mut addresses = table.pages().zero_for_each_page()?;
        table.copy_physical_addresses(&mut addresses)?;
        Ok(Self(Source::Own {
            _runs: map_by_dma_api(&mut addresses, MemoryKind::Mmio, device)?,
            addresses,
            _table: table.clone(),
        }))
    }

    /// The module maps a PCIe GPU's pieces itself, so that a run stays whole across a join, behind
    /// an IOMMU too. Only the driver knows each kind of coherent memory. `addresses` has a place
    /// for each page.
    #[inline(never)] // to keep the caller's stack frame small
    pub(super) fn of_pieces(
        pieces: &Arc<Pieces>,
        mut addresses: Array<u64>,
        device: &PciDevice,
    ) -> Result<Self, Failure> {
        let (mut runs, mut by_driver) = (List::new(), List::new());
        let (mut tables, mut rest) = (pieces.iter().peekable(), &mut addresses[..]);
        while let Some(&first) = tables.peek() {
            let of_this_gpu =
                iter::from_fn(|| tables.next_if(|it| it.location.gpu == first.location.gpu));
            let bar1 = first.location.physical.and_then(Bar1::containing);
            let mut filled = 0usize;
            for table in of_this_gpu {
                let end = filled.saturating_add(table.pages().page_count());
                let part = rest.get_mut(filled..end).ok_or(Cause::PageCount)?;
                match bar1 {
                    Some(_) => table.copy_physical_addresses(part)?,
                    None => by_driver
                        .push(copy_mapping(table, part, device)?)
                        .map_err(|_| Cause::NoMemory)?,
                }
                filled = end;
            }
            let (pages, others) = rest.split_at_mut_checked(filled).ok_or(Cause::PageCount)?;
            rest = others;
            if bar1.is_some() {
                // This asks the driver whether the device may reach that GPU.
                drop(DriverMapping::new(first, device.clone())?);
                if let Some(mapped) = map_for_device(pages, bar1.as_ref(), device)? {
                    runs.push(mapped).map_err(|_| Cause::NoMemory)?;
                }
            }
        }
        Ok(Self(Source::Pieces {
            addresses,
            _runs: runs,
            _by_driver: by_driver,
            _pieces: pieces.clone(),
        }))
    }

    /// The DMA address of each page.
    pub(crate) fn addresses(&self) -> Result<&[u64], Failure> {
        match &self.0 {
            Source::Driver(mapping) => mapping.addresses(),
            Source::Own { addresses, .. } | Source::Pieces { addresses, .. } => Ok(addresses),
        }
    }
}

/// Has the driver map `table`, and puts the addresses in `copy`.
fn copy_mapping(
    table: &Arc<PageTable>,
    copy: &mut [u64],
    device: &PciDevice,
) -> Result<DriverMapping, Failure> {
    let mapping = DriverMapping::new(table, device.clone())?;
    for (slot, address) in copy.iter_mut().zip(mapping.addresses()?) {
        *slot = *address;
    }
    Ok(mapping)
}

/// The driver treats all of a table's pages alike, so the first tells whether it has mapped them.
fn is_blocked_by_iommu(
    mapping: &DriverMapping,
    table: &PageTable,
    device: &PciDevice,
) -> Result<bool, Failure> {
    let given = mapping.addresses()?.first().copied();
    let Some(physical) = table.location.physical else {
        return Ok(false);
    };
    match Bar1::containing(physical) {
        Some(bar1) if given == Some(bar1.bus_address(physical)) => {
            Ok(bar1.traffic_reaches_iommu(device, physical)?)
        }
        _ => Ok(false),
    }
}
