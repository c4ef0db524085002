// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decides which ranges the module claims. The callback client is the revocable one.

use super::abi::{Clients, PeerClient};
use super::region::Region;
use super::settings::{Order, Settings};
use crate::gpu::Pinner;
use crate::runtime::{Arc, Errno};
use crate::stats::{state::Outcome, Cause, Failure, PinKind, Recorder, Span, Stats, Step};

struct Client {
    stats: Stats,
    order: Order,
    pinner: Arc<Pinner>,
}

impl PeerClient for Client {
    type Region = Region;

    #[inline(never)] // to keep the caller's stack frame small
    fn acquire(&self, kind: PinKind, span: Span) -> Option<Result<Region, Errno>> {
        let failure = match Region::new(&self.pinner, kind, Recorder::new(&self.stats, span)) {
            Ok(region) => return Some(Ok(region)),
            Err(failure) => failure,
        };
        let is_asked_first = matches!(
            (self.order, kind),
            (Order::PersistentFirst, PinKind::Persistent)
                | (Order::CallbackFirst, PinKind::Callback)
        );
        let is_second_record = kind == PinKind::Callback && self.order != Order::CallbackOnly;
        match failure.cause {
            // The core then asks the client for the other kind of pin.
            Cause::PinUnsupported | Cause::TooManyOrphans if is_asked_first => {}
            // Without a persistent pin to probe with, the range may be another client's.
            Cause::TooManyOrphans if self.order == Order::CallbackOnly => {}
            // The persistent client is asked about every such range, and one record is enough.
            Cause::NotGpuMemory if is_second_record => return None,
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
            pinner: Arc::new(Pinner::new()?)?,
        };
        let clients = Clients::register(client, settings.clients(), settings.sets_flags())?;
        Ok(Self { _clients: clients })
    }
}
