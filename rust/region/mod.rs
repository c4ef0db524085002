// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region: one range of GPU memory, from its pin to its release.
//!
//! This is the logic that every backend shares. It knows no C type, and runs on the host in
//! `tests/host`.

#![forbid(unsafe_code)]

mod failure;
mod history;
mod ledger;
mod range;
mod report;
mod segment;
mod slab;

pub(crate) use failure::{Cause, Step};
pub(crate) use ledger::{Ledger, Request};
pub(crate) use range::Span;
pub(crate) use report::{Failures, Identity, Regions, Status};
pub(crate) use segment::Segments;

use crate::gpu::{self, Pin};
use crate::runtime::{Errno, PciDevice};
use failure::Failure;
use ledger::{Entry, Mapping};
use range::PageRange;

/// Why a request got no region. Either way, nothing is held and the ledger has the cause.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    /// The range is not this GPU driver's memory, and may be somebody else's.
    Declined,
    /// The range is GPU memory, and the program should see this error.
    Failed(Errno),
}

/// Pinned GPU memory that is listed in the ledger.
pub(crate) struct Region {
    /// `None` once unpinned.
    pin: Option<Pin>,
    entry: Entry,
}

impl Region {
    /// Pins the GPU pages under `request`, which must be the current process's.
    pub(crate) fn pin(ledger: &Ledger, request: &Request) -> Result<Self, Refusal> {
        let pages = PageRange::covering(request.span)
            .map_err(|cause| diagnose(ledger, request, None, cause.into()))?;
        let pin = Pin::new(pages.start(), pages.len())
            .map_err(|error| diagnose(ledger, request, Some(pages), Failure::of_pin(error)))?;
        let entry = ledger.open(request, pages.len()).map_err(Refusal::Failed)?;
        Ok(Self {
            pin: Some(pin),
            entry,
        })
    }

    /// Maps the region for `device`, and has `describe` turn its segments into what the backend
    /// hands on. `device` is `None` for a NIC that is not on PCI.
    ///
    /// A failure leaves the region as it was.
    pub(crate) fn map<T>(
        &mut self,
        device: Option<PciDevice>,
        describe: impl FnOnce(Segments<'_>) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let Some(pin) = self.pin.as_mut().filter(|pin| !pin.is_mapped()) else {
            return Err(self.entry.fail(Step::Map, Cause::OutOfOrder.into()));
        };
        match map_pin(pin, device, describe) {
            Ok((description, mapping)) => {
                self.entry.mapped(mapping);
                Ok(description)
            }
            Err(failure) => {
                let errno = self.entry.fail(Step::Map, failure);
                self.unmap();
                Err(errno)
            }
        }
    }

    /// Ends the mapping, if there is one.
    pub(crate) fn unmap(&mut self) {
        if let Some(Err(errno)) = self.pin.as_mut().map(Pin::unmap) {
            self.entry.fail(Step::Unmap, Failure::of_driver(errno));
        }
    }

    /// Ends the mapping and the pin, if they are still there.
    pub(crate) fn unpin(&mut self) {
        self.unmap();
        if let Some(Err(errno)) = self.pin.take().map(Pin::unpin) {
            self.entry.fail(Step::Unpin, Failure::of_driver(errno));
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.unpin();
    }
}

fn map_pin<T>(
    pin: &mut Pin,
    device: Option<PciDevice>,
    describe: impl FnOnce(Segments<'_>) -> Result<T, Errno>,
) -> Result<(T, Mapping), Failure> {
    let device = device.ok_or(Cause::NotPci)?;
    let name = device.name();
    let segments = Segments::merge(pin.map(device).map_err(Failure::of_map)?)?;
    let mapping = Mapping {
        device: name,
        segments: segments.len(),
    };
    let description = describe(segments).map_err(|_| Cause::NoMemory)?;
    Ok((description, mapping))
}

/// Works out whose range could not be pinned, and records the refusal. `tried` is what the driver
/// was asked for, if it came to that.
///
/// The driver says `EINVAL` both of memory that is not its own and of a range that leaves its
/// allocation. A single page cannot do the latter, so pinning the first tells the two apart.
#[cold]
fn diagnose(
    ledger: &Ledger,
    request: &Request,
    tried: Option<PageRange>,
    failure: Failure,
) -> Refusal {
    let starts_in_gpu_memory = match PageRange::first_of(request.span) {
        None => false,
        Some(first) if Some(first) == tried => failure.cause != Cause::SpansAllocations,
        Some(first) => match Pin::new(first.start(), first.len()) {
            Ok(probe) => {
                if let Err(errno) = probe.unpin() {
                    ledger.fail(request, Step::Unpin, Failure::of_driver(errno));
                }
                true
            }
            Err(error) => error != gpu::Error::Driver(Errno::EINVAL),
        },
    };
    if starts_in_gpu_memory {
        Refusal::Failed(ledger.fail(request, Step::Pin, failure))
    } else {
        ledger.decline(request, Cause::NotGpuMemory);
        Refusal::Declined
    }
}
