// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The peer-memory core's interface, behind [`PeerClient`] and [`PeerRegion`].
//!
//! # Safety
//!
//! Only the core calls the `extern "C"` functions here, and all of them may sleep. It promises
//! that:
//!
//! - no call is running once `ib_unregister_peer_memory_client` has returned;
//! - `context` is a value that `acquire` stored, which has not yet been released;
//! - calls with one `context` do not overlap, even those made from within an invalidation;
//! - it uses the scatterlist only until `dma_unmap`, `put_pages` or `release`;
//! - its other pointers are valid during the call, but for those that go unused here.

use crate::bindings::{self, device, rs_peer_ops, sg_table};
use crate::gpu;
use crate::runtime::module_ref::ModuleRef;
use crate::runtime::{Arc, Box, Errno, Invalidations, Invalidator, PciDevice, Scatterlist};
use crate::stats::{state::Outcome, Cause, Failure, PinKind, Span};
use core::ffi::{c_int, c_void, CStr};
use core::sync::atomic::{AtomicBool, Ordering};
use core::{mem, ptr};

/// The module's answers to the core. It may be registered twice: as a revocable client, which can
/// invalidate an MR and makes callback pins, and as one that cannot and makes persistent pins.
pub(super) trait PeerClient: Send + Sync + 'static {
    type Region: PeerRegion;

    /// `None` leaves the range to other clients. An error claims it, and fails the registration.
    fn acquire(&self, kind: PinKind, span: Span) -> Option<Result<Self::Region, Errno>>;

    /// Records why a range was not pinned, and returns the errno.
    fn refuse(&self, span: Span, outcome: Outcome, failure: Failure) -> Errno;
}

/// The client's side of one MR. `release` drops it.
pub(super) trait PeerRegion: Send {
    /// Does what `acquire` left undone. The task is the same, and other MRs no longer wait for it.
    fn pin(&mut self) -> Result<(), Errno>;

    /// `device` is `None` for a NIC that is not on PCI. A revocable client gets an `invalidator`.
    fn map(
        &mut self,
        device: Option<PciDevice>,
        invalidator: Option<Invalidator>,
    ) -> Result<Scatterlist, Errno>;

    fn unmap(&mut self);

    fn put(&mut self);
}

/// Whether the core's own header declares the flags that may follow a client's struct. OFED 4.9
/// has two callbacks there instead, and silently skips a client in which they are not null.
pub(super) fn core_has_flags() -> bool {
    // SAFETY: The static is `const` in C.
    unsafe { bindings::rs_peer_core_has_flags }
}

/// What `acquire` gets as its data.
struct ClientData<T> {
    client: T,
    /// Until this is set every range is declined, so a failed load has no MR to wait for.
    is_ready: AtomicBool,
    invalidations: Arc<Invalidations>,
}

/// The module's entries in the core's list of clients.
///
/// # Invariants
///
/// Each value in `registered` is the `revocable` of a client that was registered with `data`.
pub(super) struct Clients<T> {
    registered: [Option<bool>; 2],
    data: Box<ClientData<T>>,
}

impl<T: PeerClient> Clients<T> {
    const OPERATIONS: &'static rs_peer_ops = &rs_peer_ops {
        acquire: Some(acquire::<T>),
        get_pages: Some(get_pages::<T::Region>),
        dma_map: Some(dma_map::<T::Region>),
        dma_unmap: Some(dma_unmap::<T::Region>),
        put_pages: Some(put_pages::<T::Region>),
        get_page_size: Some(get_page_size),
        release: Some(release::<T::Region>),
    };

    /// `entries` are in the order in which the core is to ask: each a name, and whether it is
    /// revocable. With `invalidate_unmaps`, the revocable one sets `PEER_MEM_INVALIDATE_UNMAPS`.
    pub(super) fn register(
        client: T,
        entries: [Option<(&CStr, bool)>; 2],
        invalidate_unmaps: bool,
    ) -> Result<Self, Errno> {
        let data = Box::new(ClientData {
            client,
            is_ready: AtomicBool::new(false),
            invalidations: Invalidations::new()?,
        })?;
        let mut this = Self {
            registered: [None; 2],
            data,
        };
        let raw_data = ptr::from_ref::<ClientData<T>>(&this.data).cast();
        let entries = entries.into_iter().flatten();
        for (slot, (name, revocable)) in this.registered.iter_mut().zip(entries) {
            let (name, flag) = (name.as_ptr(), revocable && invalidate_unmaps);
            // SAFETY: `name` is a C string, and the operations are static. `raw_data` is what they
            // expect, and `drop` unregisters before it is freed.
            Errno::check(unsafe {
                bindings::rs_peer_register(revocable, name, flag, Self::OPERATIONS, raw_data)
            })?;
            // INVARIANT: The client has just been registered.
            *slot = Some(revocable);
        }
        if this.registered.contains(&Some(true)) {
            // SAFETY: `drop` disables invalidations before it unregisters, and `release` drops a
            // `Context`, which waits.
            unsafe { this.data.invalidations.enable() };
        }
        this.data.is_ready.store(true, Ordering::Release);
        Ok(this)
    }
}

impl<T> Drop for Clients<T> {
    fn drop(&mut self) {
        self.data.invalidations.disable();
        for revocable in self.registered.into_iter().flatten() {
            // SAFETY: By the type invariant, this client is ours and is registered.
            unsafe { bindings::rs_peer_unregister(revocable) };
        }
    }
}

/// The core's `context` is a boxed `Context`, or else the `ERR_PTR` of a failed pin. The core would
/// discard an error from `acquire`, so `get_pages` returns it.
///
/// Either kind holds a reference to the module, which makes `rmmod` fail. Without one, the core
/// would let `rmmod` wait unkillably for the last release.
struct Context<R> {
    /// The core can zero its copy of the header, so the entries are freed through this.
    scatterlist: Option<Scatterlist>,
    invalidator: Option<Invalidator>,
    region: R,
}

/// # Safety
///
/// `raw` must be a live context with an `R`, and nothing else may use it during `'a`.
unsafe fn borrow<'a, R>(raw: *mut c_void) -> Result<&'a mut Context<R>, Errno> {
    if let Ok(status @ -4095..0) = c_int::try_from(raw as isize) {
        Errno::check(status)?;
    }
    // SAFETY: `raw` is not an `ERR_PTR`, so it came from `Box::into_raw`. By the precondition the
    // box is live, and the caller has it to itself.
    Ok(unsafe { &mut *raw.cast() })
}

unsafe extern "C" fn acquire<T: PeerClient>(
    data: *const c_void,
    revocable: bool,
    start: u64,
    len: u64,
    context: *mut *mut c_void,
) -> bool {
    // SAFETY: `data` is from `Clients::register`, and is live until the client is unregistered.
    let data = unsafe { &*data.cast::<ClientData<T>>() };
    let span = Span { start, len };
    if !data.is_ready.load(Ordering::Acquire) {
        return false;
    }
    let refuse = |outcome, cause: Cause| data.client.refuse(span, outcome, cause.into());
    let Some(module) = ModuleRef::get() else {
        refuse(Outcome::Declined, Cause::Unloading);
        return false;
    };
    let kind = match revocable {
        true => PinKind::Callback,
        false => PinKind::Persistent,
    };
    let Some(outcome) = data.client.acquire(kind, span) else {
        return false;
    };
    let boxed = outcome.and_then(|region| {
        let invalidator = revocable.then(|| Invalidator {
            invalidations: data.invalidations.clone(),
            core_context: 0,
        });
        let context = Context {
            scatterlist: None,
            invalidator,
            region,
        };
        Box::new(context).map_err(|_| refuse(Outcome::Failed, Cause::NoMemory))
    });
    mem::forget(module);
    // SAFETY: The core passes a place for the context.
    unsafe { context.write(boxed.map_or_else(Errno::as_pointer, Box::into_raw).cast()) };
    true
}

unsafe extern "C" fn get_pages<R: PeerRegion>(
    _address: u64,
    _size: u64,
    _write: c_int,
    _force: c_int,
    _header: *mut sg_table,
    context: *mut c_void,
    core_context: u64,
) -> c_int {
    // SAFETY: The context is live, and calls with it do not overlap.
    unsafe { borrow::<R>(context) }.map_or_else(Errno::status, |context| {
        if let Some(invalidator) = &mut context.invalidator {
            invalidator.core_context = core_context;
        }
        context.region.pin().map_or_else(Errno::status, |()| 0)
    })
}

unsafe extern "C" fn dma_map<R: PeerRegion>(
    header: *mut sg_table,
    context: *mut c_void,
    device: *mut device,
    _dmasync: c_int,
    nmap: *mut c_int,
) -> c_int {
    // SAFETY: The context is live, and calls with it do not overlap. The device is null or the
    // NIC's, whose removal waits for this registration.
    let (context, device) = unsafe { (borrow::<R>(context), PciDevice::from_device(device)) };
    let mapped = context.and_then(|context| {
        let scatterlist = context.region.map(device, context.invalidator.clone())?;
        Ok(context.scatterlist.insert(scatterlist).as_raw())
    });
    mapped.map_or_else(Errno::status, |(first, count)| {
        // SAFETY: Both are the core's places for the result. The context keeps the entries for as
        // long as the core uses them.
        unsafe {
            bindings::rs_peer_set_header(header, first, count);
            nmap.write(count as c_int);
        }
        0
    })
}

unsafe extern "C" fn dma_unmap<R: PeerRegion>(
    _header: *mut sg_table,
    context: *mut c_void,
    _device: *mut device,
) -> c_int {
    // SAFETY: The context is live, and calls with it do not overlap.
    if let Ok(context) = unsafe { borrow::<R>(context) } {
        context.scatterlist = None;
        context.region.unmap();
    }
    0
}

unsafe extern "C" fn put_pages<R: PeerRegion>(_header: *mut sg_table, context: *mut c_void) {
    // SAFETY: The context is live, and calls with it do not overlap.
    if let Ok(context) = unsafe { borrow::<R>(context) } {
        context.scatterlist = None;
        context.region.put();
    }
}

extern "C" fn get_page_size(_context: *mut c_void) -> u64 {
    gpu::page_size()
}

impl<R> Drop for Context<R> {
    fn drop(&mut self) {
        if let Some(invalidator) = &self.invalidator {
            invalidator.invalidations.wait();
        }
    }
}

/// This drops a reference to the module while running its code. That is safe, because unloading
/// unregisters the client, and the core waits there until this call has returned.
unsafe extern "C" fn release<R>(context: *mut c_void) {
    // SAFETY: The context is live, and this is the core's last use of it. `acquire` forgot one
    // reference to the module for it.
    unsafe {
        if borrow::<R>(context).is_ok() {
            drop(Box::from_raw(context.cast::<Context<R>>()));
        }
        drop(ModuleRef::reclaim());
    }
}
