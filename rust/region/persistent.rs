// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region whose memory stays pinned even if the program frees it.

use super::failure::explain;
use crate::gpu::{Mapping, PageRange, PersistentPin, Pinner};
use crate::runtime::PciDevice;
use crate::stats::{Cause, Failure, Listing, PinKind, Recorder};

/// A range that stays pinned, and listed, until this is dropped.
pub(crate) struct PersistentRegion {
    pin: PersistentPin,
    pub(crate) listing: Listing,
}

impl PersistentRegion {
    #[inline(never)] // to keep the caller's stack frame small
    pub(crate) fn new(pinner: &Pinner, recorder: &Recorder) -> Result<Self, Failure> {
        match Self::of_one_piece(pinner, recorder) {
            Err(failure) if failure.cause == Cause::SpansAllocations => {
                Self::of_pieces(pinner, recorder)
            }
            result => result,
        }
    }

    pub(crate) fn of_one_piece(pinner: &Pinner, recorder: &Recorder) -> Result<Self, Failure> {
        let explain = |failure| explain(pinner, PinKind::Persistent, recorder, failure);
        let pages = PageRange::covering(recorder.span()).map_err(explain)?;
        let pin = pinner.pin_persistent(pages, recorder).map_err(explain)?;
        Self::list(pin, pages, recorder)
    }

    /// For a range that starts in GPU memory, and leaves the allocation there.
    pub(crate) fn of_pieces(pinner: &Pinner, recorder: &Recorder) -> Result<Self, Failure> {
        let pages = PageRange::covering(recorder.span())?;
        Self::list(pinner.pin_pieces(pages, recorder)?, pages, recorder)
    }

    fn list(pin: PersistentPin, pages: PageRange, recorder: &Recorder) -> Result<Self, Failure> {
        let listing = recorder.list(PinKind::Persistent, pages.into(), pin.location())?;
        Ok(Self { pin, listing })
    }

    pub(crate) fn map(&self, device: &PciDevice) -> Result<Mapping, Failure> {
        self.pin.map(device)
    }
}
