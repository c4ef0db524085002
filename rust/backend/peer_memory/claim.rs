// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the client holds for a range from `acquire` to `release`.

use super::Backend;
use crate::gpu::PinKind;
use crate::region::{Cause, Refusal, Region, Request, Revoker, Span};
use crate::runtime::{Box, Errno, ModuleRef, PciDevice, Scatterlist};
use core::ffi::c_void;

/// A region, and the scatterlist that the core has of it.
pub(super) struct Context {
    /// The core can zero its copy of the header, so the entries are freed through this one.
    table: Scatterlist,
    region: Region,
    /// The core's name for the region, from `get_pages` on.
    pub(super) core_context: u64,
}

impl Context {
    pub(super) fn map(&mut self, device: Option<PciDevice>) -> Result<&mut Scatterlist, Errno> {
        let revoker = Revoker {
            revoke: Backend::revoke,
            id: self.core_context,
        };
        self.region.map(
            device,
            revoker,
            #[inline(always)]
            |segments| self.table.fill(segments),
        )?;
        Ok(&mut self.table)
    }

    pub(super) fn unmap(&mut self) {
        self.table = Scatterlist::Empty;
        self.region.unmap();
    }

    pub(super) fn unpin(&mut self) {
        self.table = Scatterlist::Empty;
        self.region.unpin();
    }
}

/// A range of GPU memory that this client has taken on.
///
/// The core discards an error from `acquire`, and the program would see `EFAULT`. So a range that
/// could not be pinned is claimed too, and its error is kept for `get_pages` to return.
pub(super) struct Claim {
    outcome: Result<Box<Context>, Errno>,
    /// Makes `rmmod` fail. The core would let it wait, unkillably, for the last release.
    module: ModuleRef,
}

impl Claim {
    /// Pins `span`, or returns `None` to leave it to other clients.
    #[inline(always)]
    pub(super) fn new(backend: &Backend, kind: PinKind, span: Span) -> Option<Self> {
        // The persistent client ends a permission too: the core may have skipped the other one.
        let is_allowed = backend.fallback.take(span);
        if backend.settings.is_fallback(kind) && !is_allowed {
            return None;
        }
        let ledger = &backend.pinner.ledger;
        let request = || Request::of_current_process(span);
        let Some(module) = ModuleRef::get() else {
            ledger.decline(&request(), Cause::Unloading);
            return None;
        };
        let role = backend.settings.role(kind);
        let context = Box::new_with(|| Context {
            table: Scatterlist::Empty,
            region: Region::new(ledger, &request()),
            core_context: 0,
        });
        let pinned = match context {
            Ok(mut context) => backend
                .pinner
                .pin(role, &mut context.region)
                .map(|()| context),
            Err(_) => Err(backend.pinner.refuse(role, &request(), Cause::NoMemory)),
        };
        let outcome = match pinned {
            Ok(context) => Ok(context),
            Err(Refusal::Failed(errno)) => Err(errno),
            Err(Refusal::Declined) => return None,
            Err(Refusal::LeftToFallback) => {
                backend.fallback.allow(span);
                return None;
            }
        };
        Some(Self { outcome, module })
    }

    /// Packs the claim into a pointer. An error needs no memory, as in the kernel's `ERR_PTR`.
    pub(super) fn into_raw(self) -> *mut c_void {
        self.module.leak();
        match self.outcome {
            Ok(context) => Box::into_raw(context).cast(),
            Err(errno) => errno.as_pointer(),
        }
    }

    /// # Safety
    ///
    /// `raw` must be from [`Claim::into_raw`], and must not be used again.
    pub(super) unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: What is no error is a box that `into_raw` gave up.
        let outcome = unpack(raw).map(|context| unsafe { Box::from_raw(context) });
        // SAFETY: `into_raw` leaked a reference.
        let module = unsafe { ModuleRef::reclaim() };
        Self { outcome, module }
    }

    /// # Safety
    ///
    /// `raw` must be from [`Claim::into_raw`], and nothing else may use it during `'a`.
    pub(super) unsafe fn borrow<'a>(raw: *mut c_void) -> Result<&'a mut Context, Errno> {
        // SAFETY: What is no error is a live box, and the caller has it to itself.
        unpack(raw).map(|context| unsafe { &mut *context })
    }
}

fn unpack(raw: *mut c_void) -> Result<*mut Context, Errno> {
    match Errno::in_pointer(raw) {
        Some(errno) => Err(errno),
        None => Ok(raw.cast()),
    }
}
