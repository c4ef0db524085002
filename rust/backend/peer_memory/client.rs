// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decides which ranges the module claims. The callback client is the revocable one.

use super::abi::{Clients, PeerClient};
use super::fallback::Fallback;
use super::region::Region;
use super::settings::{Order, Settings};
use crate::gpu::Pinner;
use crate::runtime::Errno;
use crate::stats::{state::Outcome, Cause, Failure, PinKind, Recorder, Span, Stats, Step};

struct Client {
    stats: Stats,
    order: Order,
    pinner: Pinner,
    fallback: Fallback,
}

impl PeerClient for Client {
    type Region = Region;

    fn acquire(&self, kind: PinKind, span: Span) -> Option<Result<Region, Errno>> {
        let revocable = kind == PinKind::Callback;
        let has_fallback = self.order == Order::PersistentFirst;
        // The persistent client ends a permission too, as the core may have skipped the other one.
        if has_fallback && !self.fallback.take(span) && revocable {
            return None;
        }
        let failure = match Region::new(&self.pinner, kind, Recorder::new(&self.stats, span)) {
            Ok(region) => return Some(Ok(region)),
            Err(failure) => failure,
        };
        match failure.cause {
            Cause::PinUnsupported if has_fallback && !revocable => self.fallback.allow(span),
            // The persistent client is asked about every range, and one record is enough.
            Cause::NotGpuMemory if revocable && self.order != Order::CallbackOnly => return None,
            Cause::NotGpuMemory => {}
            _ => return Some(Err(self.refuse(span, Outcome::Failed, failure))),
        }
        self.refuse(span, Outcome::Declined, failure);
        None
    }

    fn refuse(&self, span: Span, outcome: Outcome, failure: Failure) -> Errno {
        Recorder::new(&self.stats, span).refuse(outcome, Step::Pin, failure)
    }
}

/// This module's place among the core's clients.
pub(crate) struct Registration {
    _clients: Clients<Client>,
}

impl Registration {
    pub(crate) fn new(stats: Stats, settings: Settings) -> Result<Self, Errno> {
        let client = Client {
            stats,
            order: settings.order,
            pinner: Pinner::new()?,
            fallback: Fallback::new()?,
        };
        let clients = Clients::register(client, settings.clients(), settings.sets_flags())?;
        Ok(Self { _clients: clients })
    }
}
