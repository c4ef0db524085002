// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region that a free of its memory revokes.

use super::failure::explain;
use crate::gpu::{callback::CallbackPin, OwnMapping, PageRange, Pinner};
use crate::runtime::{Arc, PciDevice};
use crate::stats::{Cause, Failure, PinKind, Recorder};

pub(crate) struct CallbackRegion {
    /// The pin has the region's listing, because an orphan outlives its MR.
    pub(crate) pin: CallbackPin,
    pinner: Arc<Pinner>,
}

impl CallbackRegion {
    pub(crate) fn new(pinner: &Arc<Pinner>, recorder: &Recorder) -> Result<Self, Failure> {
        if recorder.has_too_many_orphans() {
            // Even a probe with a callback pin could make the driver leak a table.
            let failure = Cause::TooManyOrphans.into();
            return Err(explain(pinner, PinKind::Persistent, recorder, failure));
        }
        let explain = |failure| explain(pinner, PinKind::Callback, recorder, failure);
        let pages = PageRange::covering(recorder.span()).map_err(explain)?;
        let pin = pinner.pin_with_callback(pages, recorder).map_err(explain)?;
        pin.list()?;
        Ok(Self {
            pin,
            pinner: pinner.clone(),
        })
    }

    pub(crate) fn map(
        &self,
        device: &PciDevice,
        recorder: &Recorder,
    ) -> Result<OwnMapping, Failure> {
        self.pinner.map_callback_pin(&self.pin, device, recorder)
    }
}
