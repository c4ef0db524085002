// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Pins what a program asked for and lists it in `/proc`, or works out why the pin failed.
//!
//! The cause is [`Cause::NotGpuMemory`] if the range does not start in GPU memory of the current
//! process, whatever else is wrong with it.

#[cfg(rs_backend = "peer_memory")]
use crate::gpu::callback::CallbackPin;
use crate::gpu::{Mapping, PageRange, PersistentPin, Pinner};
use crate::runtime::PciDevice;
use crate::stats::{Cause, Failure, Listing, PinKind, Recorder, Span};

/// A range that stays pinned, and listed, until this is dropped.
pub(crate) struct PersistentRegion {
    pin: PersistentPin,
    pub(crate) listing: Listing,
}

impl PersistentRegion {
    pub(crate) fn new(pinner: &Pinner, recorder: &Recorder) -> Result<Self, Failure> {
        let explain = |failure| explain(pinner, PinKind::Persistent, recorder, failure);
        let pages = PageRange::covering(recorder.span()).map_err(explain)?;
        let pin = pinner.pin_persistent(pages, recorder).map_err(explain)?;
        let listing = recorder.list(PinKind::Persistent, pages.len())?;
        Ok(Self { pin, listing })
    }

    pub(crate) fn map(&self, device: PciDevice) -> Result<Mapping, Failure> {
        self.pin.map(device)
    }
}

/// The pin has the region's listing, because an orphan outlives its MR.
#[cfg(rs_backend = "peer_memory")]
pub(crate) fn pin_with_callback(
    pinner: &Pinner,
    recorder: &Recorder,
) -> Result<CallbackPin, Failure> {
    let explain = |failure| explain(pinner, PinKind::Callback, recorder, failure);
    let pages = PageRange::covering(recorder.span()).map_err(explain)?;
    let pin = pinner.pin_with_callback(pages, recorder).map_err(explain)?;
    pin.list(pages.len())?;
    Ok(pin)
}

#[cold]
fn explain(pinner: &Pinner, kind: PinKind, recorder: &Recorder, failure: Failure) -> Failure {
    if matches!(failure.cause, Cause::Revoked | Cause::PinUnsupported) {
        return failure;
    }
    let span = recorder.span();
    let Ok(first_page) = PageRange::covering(Span { len: 1, ..span }) else {
        return Cause::NotGpuMemory.into();
    };
    // A single page cannot leave its allocation, so there that refusal means other memory.
    let refusal_of_first_page = match PageRange::covering(span) == Ok(first_page) {
        true => Some(failure),
        false => pinner.probe(kind, first_page, recorder).err(),
    };
    match refusal_of_first_page.map(|refusal| refusal.cause) {
        Some(Cause::SpansAllocations) => Cause::NotGpuMemory.into(),
        _ => failure,
    }
}
