// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One dma-buf: exactly the bytes that were asked for, which any number of devices may map.

use super::abi::{Buffer, Importer, SgTable};
use super::charge::Charge;
use super::split::split_for_importer;
use crate::gpu::Mapping;
use crate::region::{PersistentRegion, Segments};
use crate::runtime::{Array, Box, Errno, IdTable, LockClass, Mutex, Scatterlist, Segment};
use crate::stats::{Cause, Failure, MappingInfo, Recorder, RegionState, Step};

/// The fields are dropped in order, so the pin ends before its charge does.
pub(super) struct Export {
    importers: Mutex<IdTable<MappingInfo>>,
    region: PersistentRegion,
    _charge: Charge,
    recorder: Recorder,
}

/// One importer's view of an [`Export`].
pub(super) struct Attachment {
    /// In the export's `importers`.
    id: u64,
    segments: Array<Segment>,
    _mapping: Mapping,
    recorder: Recorder,
}

impl Export {
    pub(super) fn new(
        region: PersistentRegion,
        charge: Charge,
        recorder: Recorder,
    ) -> Result<Self, Errno> {
        Ok(Self {
            importers: Mutex::new(IdTable::new(), LockClass::Export)?,
            region,
            _charge: charge,
            recorder,
        })
    }

    fn try_attach(&self, importer: Importer) -> Result<Box<Attachment>, Failure> {
        let mut importers = self.importers.lock();
        let device = importer.device.ok_or(Cause::NotPci)?;
        if !importer.allows_peer_to_peer {
            return Err(Cause::NoPeerToPeer.into());
        }
        let address = device.address();
        let mapping = self.region.map(device)?;
        let segments = self.copy_segments(&mapping, importer.max_segment_bytes)?;
        let info = MappingInfo {
            device: address,
            segments: segments.len(),
        };
        let attachment = Box::new(Attachment {
            id: 0,
            segments,
            _mapping: mapping,
            recorder: self.recorder.clone(),
        });
        let mut attachment = attachment.map_err(|_| Cause::NoMemory)?;
        attachment.id = importers.insert(info).map_err(|_| Cause::NoMemory)?;
        self.region.listing.add_mapping(info);
        Ok(attachment)
    }

    fn copy_segments(&self, mapping: &Mapping, max_len: u32) -> Result<Array<Segment>, Failure> {
        let merged = Segments::new(mapping.addresses()?)?;
        let mut segments = split_for_importer(merged, self.recorder.span(), max_len);
        // `count` has a path to a panic.
        let count = segments.clone().fold(0, |n: usize, _| n.saturating_add(1));
        let copy = Array::from_fn(count, |_| segments.next().unwrap_or_default());
        copy.map_err(|_| Cause::NoMemory.into())
    }
}

impl Buffer for Export {
    type Attachment = Attachment;

    /// The GPU driver maps here, since it may not be called under the reservation lock.
    fn attach(&self, importer: Importer) -> Result<Box<Attachment>, Errno> {
        self.try_attach(importer)
            .map_err(|failure| self.recorder.fail(Step::Map, failure))
    }

    /// `/proc` then shows the newest of the importers that are left.
    fn detach(&self, attachment: &Attachment) {
        let mut importers = self.importers.lock();
        importers.remove(attachment.id);
        let newest = importers.iter_from(0).next_back();
        let state = newest.map_or(RegionState::Pinned, |(_, info)| RegionState::Mapped(*info));
        self.region.listing.set_state(state);
    }

    /// Each call gets a table of its own, because the RDMA core edits it.
    fn map(attachment: &Attachment) -> Result<SgTable, Errno> {
        Scatterlist::new(attachment.segments.iter().copied())
            .and_then(SgTable::new)
            .map_err(|_| attachment.recorder.fail(Step::Map, Cause::NoMemory))
    }
}
