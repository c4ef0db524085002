// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `/dev/rs_peermem`, whose one ioctl `include/rs_peermem.h` defines.
//!
//! Anyone may open it. The GPU driver looks for a range only under the caller's process id, and
//! every range is charged first, so the device grants what `ibv_reg_mr` does under a peer-memory
//! core.

use super::abi::{self, Argument, Device, Exporter};
use super::charge::Charge;
use super::export::Export;
use super::settings::Settings;
use crate::bindings::rs_export_request;
use crate::gpu::{PageRange, Pinner};
use crate::region::PersistentRegion;
use crate::runtime::mm::page_shift;
use crate::runtime::Errno;
use crate::stats::{Cause, Recorder, Span, Stats, Step};
use core::ffi::c_int;

/// The size of the argument's first version, which is the least that any caller passes.
const FIRST_SIZE: u64 = 24;

pub(crate) struct Registration {
    _device: Device<Ioctl>,
}

impl Registration {
    pub(crate) fn new(stats: Stats, _settings: Settings) -> Result<Self, Errno> {
        let pinner = Pinner::new()?;
        Device::register(Ioctl { stats, pinner }).map(|device| Self { _device: device })
    }
}

struct Ioctl {
    stats: Stats,
    pinner: Pinner,
}

impl Exporter for Ioctl {
    fn export(&self, argument: Argument) -> Result<c_int, Errno> {
        let (span, checked) = read_span(&argument);
        let recorder = Recorder::new(&self.stats, span);
        let charge = checked
            .and_then(|()| host_pages(span))
            .and_then(Charge::new)
            .map_err(|cause| recorder.fail(Step::Export, cause))?;

        // The pin is persistent, because most importers cannot give memory back.
        let region = PersistentRegion::new(&self.pinner, &recorder)
            .map_err(|failure| recorder.fail(Step::Pin, failure))?;
        Export::new(region, charge, recorder.clone())
            .and_then(|export| abi::install(export, span.len))
            .map_err(|errno| match errno {
                Errno::EMFILE => recorder.fail(Step::Export, Cause::NoDescriptor),
                _ => recorder.fail(Step::Export, Cause::NoMemory),
            })
    }
}

/// Returns as much of the range as could be read, and whether the argument is valid.
fn read_span(argument: &Argument) -> (Span, Result<(), Cause>) {
    let mut request = rs_export_request {
        address: 0,
        length: 0,
        flags: 0,
    };
    let checked = match (argument.size >= FIRST_SIZE).then(|| argument.read(&mut request)) {
        None => Err(Cause::ShortArgument),
        Some(Ok(())) if request.flags == 0 => Ok(()),
        Some(Ok(())) => Err(Cause::UnknownFlags),
        Some(Err(Errno::E2BIG)) => Err(Cause::UnknownFields),
        Some(Err(_)) => Err(Cause::BadArgument),
    };
    let (start, len) = (request.address, request.length);
    (Span { start, len }, checked)
}

/// How many of the host's pages `span` is, if it can be exported.
fn host_pages(span: Span) -> Result<u64, Cause> {
    PageRange::covering(span).map_err(|failure| failure.cause)?;
    if (span.start | span.len).trailing_zeros() < page_shift() {
        return Err(Cause::MisalignedRange);
    }
    Ok(span.len.wrapping_shr(page_shift()))
}
