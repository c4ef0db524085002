// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region that is exactly the bytes asked for, and that any number of devices may map.

use super::failure::{Cause, Failure, Step};
use super::ledger::{Account, Entry, Mapping, Request};
use super::range::{PageRange, Span};
use super::segment::{self, Segment, Segments};
use super::slab::Slab;
use super::{Pinner, Refusal, Region, Role};
use crate::gpu::{DmaMapping, Pin, PinKind, PAGE_SIZE};
use crate::runtime::{Array, Errno, PciDevice};

/// Most importers cannot give memory back, so it has to outlive its free.
const ROLE: Role = Role {
    kind: PinKind::Persistent,
    has_fallback: false,
    records_declines: false,
};

/// How many of the host's pages `span` is, if it can be exported. This calls no driver.
pub(crate) fn host_pages(span: Span, page_size: u64) -> Result<u64, Cause> {
    PageRange::covering(span)?;
    match (span.start | span.len).checked_rem(page_size) {
        Some(0) => span.len.checked_div(page_size),
        _ => None,
    }
    .ok_or(Cause::MisalignedRange)
}

/// # Invariants
///
/// Each of `mappings` is of the region's pin.
pub(crate) struct Export {
    mappings: Slab<(DmaMapping, Mapping)>,
    region: Region,
}

/// One device's view of an [`Export`].
///
/// It has its own copy of the addresses, so that reading them waits for no call into the driver.
pub(crate) struct Attachment {
    /// For [`Export::detach`].
    pub(crate) index: usize,
    segments: Array<Segment>,
    account: Account,
}

impl Export {
    /// Pins the memory under `request`, which must be the current process's.
    #[inline(never)] // for the sake of the caller's stack frame
    pub(crate) fn new(pinner: &Pinner, request: &Request) -> Result<Self, Errno> {
        let ledger = &pinner.ledger;
        let mut region = Region::new(ledger, request);
        pinner
            .pin(ROLE, &mut region)
            .map_err(|refusal| match refusal {
                Refusal::Failed(errno) => errno,
                // There is nobody else to leave it to.
                _ => ledger.refuse(request, Step::Pin, Cause::NotGpuMemory),
            })?;
        Ok(Self {
            mappings: Slab::new(),
            region,
        })
    }

    /// Maps the region for `device`, which is `None` for an importer that is not on PCI.
    pub(crate) fn attach(
        &mut self,
        device: Option<PciDevice>,
        does_peer_to_peer: bool,
    ) -> Result<Attachment, Errno> {
        match (device, does_peer_to_peer) {
            (None, _) => Err(Cause::NotPci.into()),
            (_, false) => Err(Cause::NoPeerToPeer.into()),
            (Some(device), true) => self.map(device),
        }
        .map_err(|failure| self.region.fail(Step::Map, failure))
    }

    fn map(&mut self, device: PciDevice) -> Result<Attachment, Failure> {
        // First, as nothing may fail with a mapping in hand that the table then lacks.
        self.mappings.reserve().map_err(|_| Cause::NoMemory)?;
        let (address, max_len) = (device.address(), device.max_segment_bytes());
        let mapping = self.pin()?.map(device).map_err(Failure::of_map)?;
        let segments = match segments_of(&mapping, self.region.request().span, max_len) {
            Ok(segments) => segments,
            Err(failure) => {
                self.unmap(mapping);
                return Err(failure);
            }
        };
        let listed = Mapping {
            device: address,
            segments: segments.len(),
        };
        let index = self.mappings.insert(|| (mapping, listed));
        if let Some(entry) = self.entry() {
            entry.mapped(listed);
        }
        Ok(Attachment {
            index: index.map_err(|_| Cause::NoMemory)?,
            segments,
            account: self.region.account(),
        })
    }

    /// Ends one of this export's attachments. Its device must have stopped using it.
    pub(crate) fn detach(&mut self, index: usize) {
        if let Some((mapping, _)) = self.mappings.remove(index) {
            self.unmap(mapping);
        }
        let rest = self.mappings.iter_from(0).next();
        if let Some(entry) = self.entry() {
            entry.unmapped(rest.map(|(_, (_, listed))| *listed));
        }
    }

    fn pin(&self) -> Result<&Pin, Cause> {
        self.region.own_life()?.pin()
    }

    fn entry(&self) -> Option<&Entry> {
        Some(&self.region.own_life().ok()?.entry)
    }

    fn unmap(&mut self, mapping: DmaMapping) {
        if let Ok(Err(errno)) = self.pin().map(|pin| mapping.unmap(pin)) {
            self.region.fail(Step::Unmap, Failure::of_driver(errno));
        }
    }

    /// Records a failure of the backend's, and returns its errno.
    pub(crate) fn refuse(&mut self, step: Step, cause: Cause) -> Errno {
        self.region.fail(step, cause.into())
    }
}

impl Attachment {
    /// Has `describe` turn the segments into what the backend hands on.
    pub(crate) fn describe<T>(
        &self,
        describe: impl FnOnce(&[Segment]) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        describe(&self.segments).map_err(|_| self.account.fail(Step::Map, Cause::NoMemory.into()))
    }
}

/// The mapping is of whole GPU pages. This leaves out the parts of them that are not in `span`, and
/// cuts the rest into segments of at most `max_len` bytes.
fn segments_of(mapping: &DmaMapping, span: Span, max_len: u32) -> Result<Array<Segment>, Failure> {
    let (mut skip, mut left) = (span.start % PAGE_SIZE, span.len);
    let trimmed = Segments::of(mapping)?.map(move |(address, whole)| {
        let len = u64::from(whole).saturating_sub(skip).min(left);
        let address = address.saturating_add(skip);
        (skip, left) = (0, left.saturating_sub(len));
        (address, len as u32)
    });
    let mut pieces = trimmed.flat_map(|whole| segment::cut(whole, max_len));
    // `count` has a path to a panic.
    let count = pieces.clone().fold(0, |n: usize, _| n.saturating_add(1));
    let pieces = Array::from_fn(count, |_| pieces.next().unwrap_or_default());
    Ok(pieces.map_err(|_| Cause::NoMemory)?)
}
