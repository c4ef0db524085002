// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the module holds for one MR, from `acquire` to `release`.

use super::abi::PeerRegion;
use crate::gpu::{Mapping, Pinner, Segments};
use crate::region::{probe_first_page, CallbackRegion, PersistentRegion};
use crate::runtime::{Arc, Errno, Invalidator, PciAddress, PciDevice, Scatterlist};
use crate::stats::{Cause, Failure, MappingInfo, PinKind, Recorder, Step};

/// The core holds a machine-wide mutex across `acquire`. From this size only the first page is
/// pinned there. Below it, that probe would cost more than it saves.
const MIN_DEFERRED_BYTES: u64 = 256 << 20;

/// Dropping it undoes whatever is left, so the core may stop after any step.
pub(super) struct Region {
    pinned: Pinned,
    recorder: Recorder,
}

enum Pinned {
    /// The range starts in GPU memory, and `get_pages` is to pin it.
    Later(Arc<Pinner>, Plan),
    Persistent(Option<Mapping>, PersistentRegion),
    Callback(CallbackRegion),
    /// A persistent pin after `put_pages`.
    Nothing,
}

#[derive(Clone, Copy)]
enum Plan {
    TryOnePiece(PinKind),
    Pieces,
}

impl Pinned {
    fn one_piece(
        pinner: &Arc<Pinner>,
        kind: PinKind,
        recorder: &Recorder,
    ) -> Result<Self, Failure> {
        match kind {
            PinKind::Persistent => PersistentRegion::of_one_piece(pinner, recorder)
                .map(|it| Self::Persistent(None, it)),
            PinKind::Callback => CallbackRegion::new(pinner, recorder).map(Self::Callback),
        }
    }

    /// Pieces get persistent pins under either client, since a callback get searches all of the
    /// process's allocations.
    #[inline(never)] // to keep the stack frame of `get_pages` small
    fn by_plan(pinner: &Arc<Pinner>, plan: Plan, recorder: &Recorder) -> Result<Self, Failure> {
        let region = match plan {
            Plan::TryOnePiece(PinKind::Persistent) => PersistentRegion::new(pinner, recorder),
            Plan::TryOnePiece(PinKind::Callback) => match CallbackRegion::new(pinner, recorder) {
                Ok(region) => return Ok(Self::Callback(region)),
                Err(failure) => Self::instead_of_callback(pinner, failure, recorder),
            },
            Plan::Pieces => PersistentRegion::of_pieces(pinner, recorder),
        };
        region.map(|it| Self::Persistent(None, it))
    }

    /// It is too late to leave the range to the persistent client, so this does its work.
    fn instead_of_callback(
        pinner: &Pinner,
        failure: Failure,
        recorder: &Recorder,
    ) -> Result<PersistentRegion, Failure> {
        match failure.cause {
            Cause::SpansAllocations => PersistentRegion::of_pieces(pinner, recorder),
            Cause::PinUnsupported | Cause::TooManyOrphans => {
                PersistentRegion::new(pinner, recorder).map_err(|second| match second.cause {
                    Cause::PinUnsupported => failure,
                    _ => second,
                })
            }
            _ => Err(failure),
        }
    }
}

impl Region {
    #[inline(never)] // to keep the stack frame of `acquire` small
    pub(super) fn new(
        pinner: &Arc<Pinner>,
        kind: PinKind,
        recorder: Recorder,
    ) -> Result<Self, Failure> {
        let is_refused = || kind == PinKind::Callback && recorder.has_too_many_orphans();
        let pinned = if recorder.span().len >= MIN_DEFERRED_BYTES && !is_refused() {
            probe_first_page(pinner, kind, &recorder)?;
            Pinned::Later(pinner.clone(), Plan::TryOnePiece(kind))
        } else {
            match Pinned::one_piece(pinner, kind, &recorder) {
                Err(failure) if failure.cause == Cause::SpansAllocations => {
                    Pinned::Later(pinner.clone(), Plan::Pieces)
                }
                result => result?,
            }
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
    fn pin(&mut self) -> Result<(), Errno> {
        if let Pinned::Later(pinner, plan) = &self.pinned {
            let pinned = Pinned::by_plan(pinner, *plan, &self.recorder);
            self.pinned = pinned.map_err(|failure| match failure.cause {
                Cause::NotGpuMemory => self.recorder.fail(Step::Pin, Cause::Revoked),
                _ => self.recorder.fail(Step::Pin, failure),
            })?;
        }
        Ok(())
    }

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
            Pinned::Later(..) | Pinned::Nothing => {}
        }
    }

    fn put(&mut self) {
        match &mut self.pinned {
            Pinned::Callback(region) => region.pin.put(),
            other => *other = Pinned::Nothing,
        }
    }
}
