// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One dma-buf: exactly the bytes that were asked for, which any number of devices may map.

use super::abi::{Buffer, Importer, SgTable};
use super::charge::Charge;
use super::pieces;
use crate::gpu::PersistentPin;
use crate::region::{self, classify_failure, Segments};
use crate::runtime::{Array, Box, Errno, LockClass, Mutex, Scatterlist, Segment, SlotTable};
use crate::stats::{Cause, Failure, MappingInfo, Recorder, RegionState, Step};

/// The fields are dropped in order, so the pin ends before its charge does.
pub(super) struct Export {
    mapped: Mutex<MappedPin>,
    _charge: Charge,
}

struct MappedPin {
    pin: PersistentPin<Recorder>,
    /// Each importer's index here is that of its mapping in the pin.
    importers: SlotTable<Option<MappingInfo>>,
}

/// One importer's view of an [`Export`]. It has its own copy of the segments, so that reading them
/// waits for no call into the GPU driver.
pub(super) struct Attachment {
    index: usize,
    segments: Array<Segment>,
    recorder: Recorder,
}

impl Export {
    pub(super) fn new(pin: PersistentPin<Recorder>, charge: Charge) -> Result<Self, Errno> {
        let importers = SlotTable::new();
        Ok(Self {
            mapped: Mutex::new(MappedPin { pin, importers }, LockClass::Export)?,
            _charge: charge,
        })
    }
}

impl Buffer for Export {
    type Attachment = Attachment;

    /// The GPU driver maps here, since it may not be called under the reservation lock.
    fn attach(&self, importer: Importer) -> Result<Box<Attachment>, Errno> {
        let mut mapped = self.mapped.lock();
        let index = mapped
            .importers
            .insert(None)
            .map_err(|_| Cause::NoMemory.into());
        index
            .and_then(|index| {
                mapped
                    .attach(index, importer)
                    .inspect_err(|_| mapped.detach(index))
            })
            .map_err(|failure| mapped.pin.observer().fail(Step::Map, failure))
    }

    fn detach(&self, attachment: &Attachment) {
        self.mapped.lock().detach(attachment.index);
    }

    /// Each call gets a table of its own, because the RDMA core edits it.
    fn map(attachment: &Attachment) -> Result<SgTable, Errno> {
        Scatterlist::new(attachment.segments.iter().copied())
            .and_then(SgTable::new)
            .map_err(|_| attachment.recorder.fail(Step::Map, Cause::NoMemory))
    }
}

impl MappedPin {
    fn attach(&mut self, index: usize, importer: Importer) -> Result<Box<Attachment>, Failure> {
        let device = importer.device.ok_or(Cause::NotPci)?;
        if !importer.allows_peer_to_peer {
            return Err(Cause::NoPeerToPeer.into());
        }
        let (address, recorder) = (device.address(), self.pin.observer().unlisted());
        let mapping = self.pin.map(index, device).map_err(classify_failure)?;
        let (attachment, info) = region::hand_over(mapping, address, |merged: Segments<'_>| {
            let mut pieces = pieces::of(merged, recorder.span(), importer.max_segment_bytes);
            // `count` has a path to a panic.
            let count = pieces.clone().fold(0, |n: usize, _| n.saturating_add(1));
            let attachment = Attachment {
                index,
                segments: Array::from_fn(count, |_| pieces.next().unwrap_or_default())?,
                recorder,
            };
            Ok((Box::new(attachment)?, count))
        })?;
        if let Some(place) = self.importers.get_mut(index) {
            *place = Some(info);
        }
        Ok(attachment)
    }

    /// `/proc` then shows any one of the importers that are left.
    fn detach(&mut self, index: usize) {
        self.pin.unmap(index);
        self.importers.remove(index);
        let left = self.importers.iter_from(0).find_map(|(_, info)| *info);
        let state = left.map_or(RegionState::Pinned, RegionState::Mapped);
        self.pin.observer().set_state(state);
    }
}
