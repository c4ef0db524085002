// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the module holds for one MR, from `acquire` to `release`.

use super::abi::PeerRegion;
use crate::gpu::{Mapping, Pinner, Segments};
use crate::region::{CallbackRegion, PersistentRegion};
use crate::runtime::{Arc, Errno, Invalidator, PciAddress, PciDevice, Scatterlist};
use crate::stats::{Cause, Failure, MappingInfo, PinKind, Recorder, Step};

/// Dropping it undoes whatever is left, so the core may stop after any step.
pub(super) struct Region {
    pinned: Pinned,
    recorder: Recorder,
}

enum Pinned {
    Persistent(Option<Mapping>, PersistentRegion),
    Callback(CallbackRegion),
    /// A persistent pin after `put_pages`.
    Nothing,
}

impl Region {
    #[inline(never)] // to keep the stack frame of `acquire` small
    pub(super) fn new(
        pinner: &Arc<Pinner>,
        kind: PinKind,
        recorder: Recorder,
    ) -> Result<Self, Failure> {
        let pinned = match kind {
            PinKind::Persistent => {
                Pinned::Persistent(None, PersistentRegion::new(pinner, &recorder)?)
            }
            PinKind::Callback => Pinned::Callback(CallbackRegion::new(pinner, &recorder)?),
        };
        Ok(Self { pinned, recorder })
    }

    fn try_map(
        &mut self,
        device: Option<PciDevice>,
        invalidator: Option<Invalidator>,
    ) -> Result<Scatterlist, Failure> {
        let device = device.ok_or(Cause::NotPci)?;
        let address = device.address();
        match (&mut self.pinned, invalidator) {
            (Pinned::Persistent(slot @ None, region), _) => {
                let mapping = region.map(&device)?;
                let (scatterlist, info) = copy_segments(mapping.addresses()?, address)?;
                region.listing.add_mapping(info);
                *slot = Some(mapping);
                Ok(scatterlist)
            }
            (Pinned::Callback(region), Some(invalidator)) => {
                let mapping = region.map(&device, &self.recorder)?;
                let (scatterlist, info) = copy_segments(mapping.addresses(), address)?;
                region.pin.hand_to_nic(mapping, invalidator, info)?;
                Ok(scatterlist)
            }
            _ => Err(Cause::OutOfOrder.into()),
        }
    }
}

fn copy_segments(
    addresses: &[u64],
    device: PciAddress,
) -> Result<(Scatterlist, MappingInfo), Failure> {
    let segments = Segments::new(addresses)?;
    let info = MappingInfo {
        device,
        segments: segments.len(),
    };
    let scatterlist = Scatterlist::new(segments).map_err(|_| Cause::NoMemory)?;
    Ok((scatterlist, info))
}

impl PeerRegion for Region {
    fn map(
        &mut self,
        device: Option<PciDevice>,
        invalidator: Option<Invalidator>,
    ) -> Result<Scatterlist, Errno> {
        self.try_map(device, invalidator)
            .map_err(|failure| self.recorder.fail(Step::Map, failure))
    }

    fn unmap(&mut self) {
        match &mut self.pinned {
            Pinned::Persistent(mapping, _) => *mapping = None,
            Pinned::Callback(region) => _ = region.pin.unmap(),
            Pinned::Nothing => {}
        }
    }

    fn put(&mut self) {
        match &mut self.pinned {
            Pinned::Callback(region) => region.pin.put(),
            other => *other = Pinned::Nothing,
        }
    }
}
