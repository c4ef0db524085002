// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The counters, the live regions and the recent failures, and their text in `/proc`.

#![forbid(unsafe_code)]

mod account;
mod cause;
mod history;
mod listing;
mod log_limit;
mod orphans;
mod recorder;
mod report;
mod request;
pub(crate) mod state;

pub(crate) use cause::{Cause, Failure, Step};
pub(crate) use listing::Listing;
pub(crate) use recorder::Recorder;
pub(crate) use report::{Failures, Identity, Regions, Status};
pub(crate) use request::Span;
pub(crate) use state::{Gpu, Location, MappingInfo, PinKind, RegionState, Stats};
