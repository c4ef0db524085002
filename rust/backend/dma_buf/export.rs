// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One dma-buf: exactly the bytes that were asked for, which any number of devices may map.

use super::abi::{Buffer, Importer, SgTable};
use super::charge::Charge;
use super::split::split_for_importer;
use crate::gpu::{Mapping, Segments};
use crate::region::PersistentRegion;
use crate::runtime::{Arc, Array, Box, Errno, IdTable, LockClass, Mutex};
use crate::runtime::{PciDevice, Scatterlist, Segment};
use crate::stats::{Cause, Failure, MappingInfo, Recorder, RegionState, Step};

/// The fields are dropped in order, so the pin ends before its charge does.
pub(super) struct Export {
    /// One entry for each attachment. The lock is never held while the GPU driver is called,
    /// because that driver attaches to dma-bufs with the RM lock held.
    importers: Mutex<IdTable<Attached>>,
    region: PersistentRegion,
    _charge: Charge,
    recorder: Recorder,
}

struct Attached {
    info: MappingInfo,
    mapping: Arc<Mapping>,
}

/// One importer's view of an [`Export`].
pub(super) struct Attachment {
    /// In the export's `importers`, whose entry keeps the segments mapped.
    id: u64,
    segments: Array<Segment>,
    recorder: Recorder,
}

impl Export {
    #[inline(never)] // to keep the caller's stack frame small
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
        let device = importer.device.ok_or(Cause::NotPci)?;
        // This refuses the GPU driver's own import, before anything waits for the RM lock.
        if !importer.allows_peer_to_peer {
            return Err(Cause::NoPeerToPeer.into());
        }
        let (id, mapping) = self.add_importer(&device)?;
        self.finish_attach(id, &mapping, importer.max_segment_bytes)
            .inspect_err(|_| self.remove_importer(id))
    }

    /// A device's attachments share one mapping, since neither the GPU driver's memory for a
    /// mapping nor the IOMMU's is charged to anyone.
    fn add_importer(&self, device: &PciDevice) -> Result<(u64, Arc<Mapping>), Failure> {
        let info = MappingInfo {
            device: device.address(),
            segments: 0,
        };
        let find = |importers: &IdTable<Attached>| {
            let mut entries = importers.iter_from(0).map(|(_, entry)| entry);
            let found = entries.rfind(|entry| entry.info.device == info.device);
            found.map(|entry| entry.mapping.clone())
        };
        let found = find(&self.importers.lock());
        let ours = match found {
            Some(mapping) => mapping,
            None => Arc::new(self.region.map(device)?).map_err(|_| Cause::NoMemory)?,
        };

        let mut importers = self.importers.lock();
        // Another attach may have mapped meanwhile.
        let mapping = find(&importers).unwrap_or_else(|| ours.clone());
        let id = importers.insert(Attached {
            info,
            mapping: mapping.clone(),
        });
        Ok((id.map_err(|_| Cause::NoMemory)?, mapping))
    }

    fn finish_attach(
        &self,
        id: u64,
        mapping: &Mapping,
        max_len: u32,
    ) -> Result<Box<Attachment>, Failure> {
        let attachment = Box::new(Attachment {
            id,
            segments: self.copy_segments(mapping, max_len)?,
            recorder: self.recorder.clone(),
        });
        let attachment = attachment.map_err(|_| Cause::NoMemory)?;
        if let Some(entry) = self.importers.lock().get_mut(id) {
            entry.info.segments = attachment.segments.len();
            self.region.listing.add_mapping(entry.info);
        }
        Ok(attachment)
    }

    /// `/proc` then shows the newest of the importers that are left.
    fn remove_importer(&self, id: u64) {
        let mut importers = self.importers.lock();
        let entry = importers.remove(id);
        let state = match importers.iter_from(0).next_back() {
            Some((_, newest)) => RegionState::Mapped(newest.info),
            None => RegionState::Pinned,
        };
        self.region.listing.set_state(state);
        drop(importers);
        drop(entry);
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

    fn detach(&self, attachment: &Attachment) {
        self.remove_importer(attachment.id);
    }

    /// Each call gets a table of its own, because the RDMA core edits it.
    fn map(attachment: &Attachment) -> Result<SgTable, Errno> {
        Scatterlist::new(attachment.segments.iter().copied())
            .and_then(SgTable::new)
            .map_err(|_| attachment.recorder.fail(Step::Map, Cause::NoMemory))
    }
}
