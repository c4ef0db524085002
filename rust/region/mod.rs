// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region: one range of GPU memory, from its pin to its release.
//!
//! This is the logic that every backend shares. It knows no C type, and runs on the host in
//! `tests/host` and `tests/model`.

#![forbid(unsafe_code)]

#[cfg(any(test, rs_backend = "dma_buf"))]
pub(crate) mod export;
mod failure;
mod handle;
mod history;
mod ledger;
mod life;
mod pinner;
mod range;
mod report;
mod segment;
mod slab;
mod watchlist;

pub(crate) use failure::Cause;
#[cfg(any(test, rs_backend = "dma_buf"))]
pub(crate) use failure::Step;
pub(crate) use handle::Region;
pub(crate) use ledger::{Ledger, Request};
pub(crate) use life::Revoker;
pub(crate) use pinner::{Pinner, Refusal, Role};
pub(crate) use range::Span;
pub(crate) use report::{Failures, Identity, Regions, Status};
