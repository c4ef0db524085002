// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions that the peer-memory core calls. All of them may sleep.
//!
//! # Safety
//!
//! Only the core may call these, and only while the client is registered. It promises that:
//!
//! - calls to [`acquire`] do not overlap one another;
//! - `context` is a value that [`acquire`] stored, which has not yet been released;
//! - calls with one `context` do not overlap one another, even those made from within an
//!   invalidation. The free callback may overlap any, and shares only the region's life;
//! - its other pointers are valid for the call, but for those that go unused here.

use super::claim::Claim;
use super::Backend;
use crate::bindings::{device, sg_table};
use crate::gpu::{self, PinKind};
use crate::region::Span;
use crate::runtime::{Errno, PciDevice};
use core::ffi::{c_char, c_int, c_ulong, c_void};

const MINE: c_int = 1;
const NOT_MINE: c_int = 0;

pub(super) unsafe extern "C" fn acquire<const CALLBACK_PINS: bool>(
    address: c_ulong,
    size: usize,
    _private_data: *mut c_void,
    _peer_name: *mut c_char,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: This is a call from the core.
    let backend = unsafe { Backend::get() };
    let kind = if CALLBACK_PINS {
        PinKind::Callback
    } else {
        PinKind::Persistent
    };
    let span = Span {
        start: address,
        len: size as u64,
    };
    let Some(claim) = backend.and_then(|backend| Claim::new(backend, kind, span)) else {
        return NOT_MINE;
    };
    // SAFETY: The core passes a place for the context.
    unsafe { context.write(claim.into_raw()) };
    MINE
}

/// Reports how the pin in [`acquire`] went.
pub(super) unsafe extern "C" fn get_pages(
    _address: c_ulong,
    _size: usize,
    _write: c_int,
    _force: c_int,
    _header: *mut sg_table,
    context: *mut c_void,
    core_context: u64,
) -> c_int {
    // SAFETY: The context is live, and calls with it do not overlap.
    let context = unsafe { Claim::borrow(context) };
    context.map_or_else(Errno::status, |context| {
        context.core_context = core_context;
        0
    })
}

pub(super) unsafe extern "C" fn dma_map(
    header: *mut sg_table,
    context: *mut c_void,
    device: *mut device,
    _dmasync: c_int,
    nmap: *mut c_int,
) -> c_int {
    // SAFETY: The device is null, or the NIC's, which releases its regions before it goes.
    let device = unsafe { PciDevice::from_device(device) };
    // SAFETY: The context is live, and calls with it do not overlap.
    match unsafe { Claim::borrow(context) }.and_then(|context| context.map(device)) {
        Ok(table) => {
            let filled = table.header();
            // SAFETY: Both are the core's places for the result. `nmap` may point into `header`,
            // so no reference is made to either. The entries stay, and nothing borrows the context,
            // until the core has done with them, which it says by one of the three calls below.
            unsafe {
                header.write(filled);
                nmap.write(filled.nents as c_int);
            }
            0
        }
        Err(errno) => errno.status(),
    }
}

pub(super) unsafe extern "C" fn dma_unmap(
    _header: *mut sg_table,
    context: *mut c_void,
    _device: *mut device,
) -> c_int {
    // SAFETY: The context is live, and calls with it do not overlap.
    if let Ok(context) = unsafe { Claim::borrow(context) } {
        context.unmap();
    }
    0
}

pub(super) unsafe extern "C" fn put_pages(_header: *mut sg_table, context: *mut c_void) {
    // SAFETY: The context is live, and calls with it do not overlap.
    if let Ok(context) = unsafe { Claim::borrow(context) } {
        context.unpin();
    }
}

pub(super) extern "C" fn get_page_size(_context: *mut c_void) -> c_ulong {
    gpu::PAGE_SIZE
}

/// Undoes whatever is left. This drops a reference to the module while running its code, which is
/// safe because unloading waits for the core to see this call return.
pub(super) unsafe extern "C" fn release(context: *mut c_void) {
    // SAFETY: The context is live, and this is the core's last use of it.
    drop(unsafe { Claim::from_raw(context) });
}
