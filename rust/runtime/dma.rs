// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mappings through the kernel's DMA API.

use super::chosen::Array;
use super::errno::Errno;
use super::pci::PciDevice;
use super::scatterlist::Segment;
use crate::bindings;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MemoryKind {
    /// Another device's BAR.
    Mmio,
    /// Memory that has `struct page`s.
    Ram,
}

pub(crate) fn has_struct_page(physical: u64) -> bool {
    // SAFETY: The function takes any address.
    unsafe { bindings::rs_has_struct_page(physical) }
}

/// Runs of physical memory that one device can reach, until this is dropped. Whoever hands the
/// device their addresses must keep the memory allocated.
///
/// # Invariants
///
/// The first `len` of `runs` are live mappings of that `kind` for `device`, which this value owns.
pub(crate) struct DmaRuns {
    device: PciDevice,
    kind: MemoryKind,
    runs: Array<Segment>,
    len: usize,
}

impl DmaRuns {
    pub(crate) fn with_capacity(
        device: &PciDevice,
        kind: MemoryKind,
        capacity: usize,
    ) -> Result<Self, Errno> {
        Ok(Self {
            runs: Array::from_fn(capacity, |_| Segment::default())?,
            device: device.clone(),
            kind,
            len: 0,
        })
    }

    /// Maps `physical`. `None` if the DMA API refuses, or this is full.
    pub(crate) fn push(&mut self, physical: Segment) -> Option<()> {
        let slot = self.runs.get_mut(self.len)?;
        *slot = map(&self.device, self.kind, physical)?;
        // INVARIANT: The slot now has a live mapping.
        self.len = self.len.wrapping_add(1);
        Some(())
    }

    /// Each run, at its DMA address.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.runs.iter().take(self.len)
    }
}

impl Drop for DmaRuns {
    fn drop(&mut self) {
        for run in self.iter() {
            // SAFETY: By the type invariant the mapping is live and ours, and this is its last use.
            unsafe { unmap(&self.device, self.kind, *run) };
        }
    }
}

/// Whether an IOMMU translates the device's accesses to `mmio`. `None` if the DMA API cannot map
/// it.
///
/// The IOMMU API is GPL-only, so this tries a mapping. An IOMMU may happen to give a range its own
/// address, but not twice at once.
pub(crate) fn is_translated(device: &PciDevice, mmio: Segment) -> Option<bool> {
    let first = map(device, MemoryKind::Mmio, mmio)?;
    let second = map(device, MemoryKind::Mmio, mmio);
    for mapped in [Some(first), second].into_iter().flatten() {
        // SAFETY: The mapping was made above, and this is its last use.
        unsafe { unmap(device, MemoryKind::Mmio, mapped) };
    }
    Some(first.address != second?.address)
}

fn map(device: &PciDevice, kind: MemoryKind, physical: Segment) -> Option<Segment> {
    let (is_ram, len, mut address) = (kind == MemoryKind::Ram, physical.len, 0);
    let last = physical.address.checked_add(len.checked_sub(1)?.into())?;
    if is_ram && !(has_struct_page(physical.address) && has_struct_page(last)) {
        return None;
    }
    // SAFETY: `device` holds a reference, and `address` is writable. The range is not empty, and if
    // it is RAM then it starts and ends in a `struct page`. The call does not write to the memory.
    let status = unsafe {
        bindings::rs_dma_map(device.as_raw(), is_ram, physical.address, len, &mut address)
    };
    (status == 0).then_some(Segment { address, len })
}

/// # Safety
///
/// `mapped` must be from [`map`] with the same device and kind, and must not be unmapped again.
unsafe fn unmap(device: &PciDevice, kind: MemoryKind, mapped: Segment) {
    let is_ram = kind == MemoryKind::Ram;
    // SAFETY: By the precondition, these are the arguments of a live mapping.
    unsafe { bindings::rs_dma_unmap(device.as_raw(), is_ram, mapped.address, mapped.len) };
}
