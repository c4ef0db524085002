// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A region's line in `/proc`.

use super::request::{Request, Span};
use super::state::{Location, MappingInfo, PinKind, RegionInfo, RegionState, State, Stats};
use crate::runtime::Errno;
use core::mem;

/// Keeps a region among the live ones, until this is dropped.
pub(crate) struct Listing {
    stats: Stats,
    /// `None` for a region that is to stay listed.
    id: Option<u64>,
}

impl Listing {
    pub(super) fn new(
        stats: &Stats,
        request: Request,
        kind: PinKind,
        pages: Span,
        location: Location,
    ) -> Result<Self, Errno> {
        let mut state = stats.lock();
        let id = state.regions.insert(RegionInfo {
            request,
            kind,
            state: RegionState::Pinned,
            location,
            first_page: pages.start,
            pinned_bytes: pages.len,
        })?;
        state.counters.pinned_bytes += pages.len;
        Ok(Self {
            stats: stats.clone(),
            id: Some(id),
        })
    }

    /// Leaves the region listed until the module is unloaded.
    pub(crate) fn keep(mut self) {
        self.id = None;
    }

    /// Counts a registration, and shows the region as mapped.
    pub(crate) fn add_mapping(&self, mapping: MappingInfo) {
        let mut state = self.stats.lock();
        state.counters.registered += 1;
        self.update(&mut state, RegionState::Mapped(mapping));
    }

    pub(crate) fn set_state(&self, new: RegionState) {
        self.update(&mut self.stats.lock(), new);
    }

    fn update(&self, state: &mut State, new: RegionState) {
        let Some(region) = self.id.and_then(|id| state.regions.get_mut(id)) else {
            return;
        };
        let was_orphan = region.counts_as_orphan();
        let is_orphaned = |state| u64::from(matches!(state, RegionState::Orphaned));
        state.counters.orphaned += is_orphaned(new);
        state.counters.orphaned -= is_orphaned(mem::replace(&mut region.state, new));
        let owner = &region.request.process;
        match (was_orphan, region.counts_as_orphan()) {
            (false, true) => state.orphans.add(owner, region.pinned_bytes),
            // An orphan's listing is dropped only after its free callback, which comes this way.
            (true, false) => state.orphans.remove(owner, region.pinned_bytes),
            _ => {}
        }
        if matches!(new, RegionState::Revoked) {
            state.counters.revoked += 1;
            state.counters.pinned_bytes -= mem::take(&mut region.pinned_bytes);
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut state = self.stats.lock();
        if let Some(region) = self.id.and_then(|id| state.regions.remove(id)) {
            state.counters.pinned_bytes -= region.pinned_bytes;
        }
    }
}
