// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Clients of the peer-memory core in OFED and in some distributions' kernels.
//!
//! The core offers its clients each range that it could not pin as host memory. For the client
//! that claims it, it then calls these in order, one at a time, skipping what an error or a
//! revocation makes moot:
//!
//! ```text
//! acquire -> get_pages -> dma_map -> (the NIC works) -> dma_unmap -> put_pages -> release
//! ```

mod callbacks;
mod claim;
mod client;
mod fallback;
mod settings;

pub(crate) use settings::Settings;

use crate::gpu::{self, FreeCallback, OnFree};
use crate::region::{Ledger, Pinner};
use crate::runtime::{Box, Errno};
use client::{Client, Invalidator};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};
use fallback::Fallback;

pub(crate) const NAME: &str = "peer-memory";

/// What to say when [`Registration::new`] fails. The core gives no reason.
pub(crate) const REFUSED: &str =
    "out of memory, or the peer-memory core already has a client named nv_mem; \
     unload nvidia_peermem or nv_peer_mem first";

/// What the core's and the driver's calls need. Neither passes a pointer of ours.
struct Backend {
    pinner: Pinner,
    settings: Settings,
    fallback: Fallback,
    invalidator: Option<Invalidator>,
}

/// The [`Backend`] of the live [`Registration`], or null.
static BACKEND: AtomicPtr<Backend> = AtomicPtr::new(ptr::null_mut());

impl Backend {
    /// # Safety
    ///
    /// `'a` must lie within one call from the core to a client, or within one free callback.
    unsafe fn get<'a>() -> Option<&'a Self> {
        // SAFETY: A registration waits for both kinds of call before it frees the backend.
        unsafe { BACKEND.load(Ordering::Acquire).as_ref() }
    }

    /// The [`Revoker`](crate::region::Revoker) of every region.
    fn revoke(core_context: u64) {
        // SAFETY: A revoker is called only from within a free callback.
        let backend = unsafe { Self::get() };
        if let Some(invalidator) = backend.and_then(|backend| backend.invalidator.as_ref()) {
            // SAFETY: That callback holds a reference to the module, so the clients are registered.
            unsafe { invalidator.invalidate(core_context) };
        }
    }
}

impl OnFree for Backend {
    fn on_free(token: u64) {
        // SAFETY: This is a free callback.
        if let Some(backend) = unsafe { Self::get() } {
            backend.pinner.revoke(token);
        }
    }
}

/// This module's place among the core's clients. There is at most one.
///
/// # Invariants
///
/// [`BACKEND`] points into `backend`.
pub(crate) struct Registration {
    clients: [Option<Client>; 2],
    backend: Box<Backend>,
}

impl Registration {
    pub(crate) fn new(ledger: Ledger, settings: Settings) -> Result<Self, Errno> {
        let pinner = Pinner::new(ledger, FreeCallback::of::<Backend>())?;
        // The clients decline everything until the backend is published, so a failure up to then
        // has no region to wait for.
        let mut clients = [None, None];
        for (client, wanted) in clients.iter_mut().zip(settings.clients()) {
            if let Some((name, kind)) = wanted {
                *client = Some(Client::register(name, kind, settings.sets_flags())?);
            }
        }
        let invalidator = clients.iter().flatten().find_map(Client::invalidator);
        let backend = Box::new(Backend {
            pinner,
            settings,
            fallback: Fallback::new()?,
            invalidator,
        })?;
        BACKEND.store(
            ptr::from_ref::<Backend>(&backend).cast_mut(),
            Ordering::Release,
        );
        Ok(Self { clients, backend })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.clients = [None, None];
        BACKEND.store(ptr::null_mut(), Ordering::Release);
        // A free callback may have dropped the module's last reference, and not yet have returned.
        if self.backend.pinner.ever_armed_a_callback() {
            gpu::wait_for_callbacks(FreeCallback::of::<Backend>());
        }
    }
}
