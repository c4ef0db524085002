// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that the module remembers, under one lock.

use super::cause::Cause;
use super::history::History;
use super::log_limit::LogLimit;
use super::orphans::Orphans;
use super::request::Request;
use crate::runtime::{
    Arc, Array, Errno, IdTable, LockClass, Mutex, MutexGuard, PciAddress, Secret,
};
use core::num::Wrapping;

const FAILURES_KEPT: usize = 32;
const DECLINES_KEPT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code)] // The dma-buf backend has only the first.
pub(crate) enum PinKind {
    Persistent,
    Callback,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    /// The program got the error.
    Failed,
    /// The range was left to other peer-memory clients.
    Declined,
}

#[derive(Clone, Copy)]
pub(crate) struct MappingInfo {
    pub(crate) device: PciAddress,
    pub(crate) segments: usize,
}

#[derive(Clone, Copy)]
#[allow(dead_code)] // Only callback pins are revoked.
pub(crate) enum RegionState {
    Pinned,
    Mapped(MappingInfo),
    Orphaned,
    Revoked,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Gpu {
    #[default]
    Unknown,
    Uuid([u8; 16]),
    Several,
}

/// Where a region's memory is, as far as the driver tells.
#[derive(Clone, Copy, Default)]
pub(crate) struct Location {
    pub(crate) gpu: Gpu,
    /// The physical address of the first page.
    pub(crate) physical: Option<u64>,
}

/// A live region.
pub(super) struct RegionInfo {
    pub(super) request: Request,
    pub(super) kind: PinKind,
    pub(super) state: RegionState,
    pub(super) location: Location,
    pub(super) first_page: u64,
    pub(super) pinned_bytes: u64,
}

impl RegionInfo {
    /// A persistent pin is an orphan only after a put that failed, which no user can bring about.
    pub(super) fn counts_as_orphan(&self) -> bool {
        self.kind == PinKind::Callback && matches!(self.state, RegionState::Orphaned)
    }
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) pinned_bytes: Wrapping<u64>,
    pub(super) orphaned: Wrapping<u64>,
    pub(super) registered: Wrapping<u64>,
    pub(super) shared: Wrapping<u64>,
    pub(super) revoked: Wrapping<u64>,
    pub(super) failed: Wrapping<u64>,
    pub(super) declined: Wrapping<u64>,
}

pub(super) struct State {
    pub(super) regions: IdTable<RegionInfo>,
    pub(super) orphans: Orphans,
    pub(super) failures: History,
    /// Kept apart from the failures, which they would crowd out: any bad host pointer makes one.
    pub(super) declines: History,
    pub(super) counters: Counters,
    /// Indexed by [`Cause`].
    pub(super) causes: Array<Wrapping<u64>>,
    pub(super) log_limit: LogLimit,
    /// For the physical addresses in `regions`.
    pub(super) secret: Secret,
}

/// A handle to the module's [`State`].
#[derive(Clone)]
pub(crate) struct Stats(Arc<Mutex<State>>);

impl Stats {
    #[inline(never)] // to keep the state out of the caller's stack frame
    pub(crate) fn new() -> Result<Self, Errno> {
        let state = State {
            regions: IdTable::new(),
            orphans: Orphans::new(),
            failures: History::with_capacity(FAILURES_KEPT)?,
            declines: History::with_capacity(DECLINES_KEPT)?,
            counters: Counters::default(),
            causes: Array::from_fn(Cause::ALL.len(), |_| Wrapping(0))?,
            log_limit: LogLimit::new()?,
            secret: Secret::new(),
        };
        Arc::new(Mutex::new(state, LockClass::Stats)?).map(Self)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}
