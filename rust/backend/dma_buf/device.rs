// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `/dev/rs_peermem`, whose one ioctl `include/rs_peermem.h` defines.
//!
//! Anyone may open it. The GPU driver looks for a range only under the caller's process id, and
//! nothing reaches it uncharged, so that grants what `ibv_reg_mr` does under a peer-memory core.

use super::buffer::Buffer;
use super::memlock::Charge;
use super::Settings;
use crate::bindings::{self, file, rs_peermem_export};
use crate::region::export::{self, Export};
use crate::region::{Cause, Ledger, Pinner, Request, Span, Step};
use crate::runtime::{Box, Errno};
use core::ffi::{c_int, c_long, c_uint, c_ulong};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

/// The size of the argument's first version, which is the least that any caller passes.
const FIRST_SIZE: usize = 24;

/// That of the live [`Registration`].
static PINNER: AtomicPtr<Pinner> = AtomicPtr::new(ptr::null_mut());

/// The device. There is at most one.
///
/// # Invariants
///
/// The device is registered, and [`PINNER`] points into `_pinner`.
pub(crate) struct Registration {
    _pinner: Box<Pinner>,
}

impl Registration {
    pub(crate) fn new(ledger: Ledger, _settings: Settings) -> Result<Self, Errno> {
        let pinner = Box::new(Pinner::persistent_only(ledger))?;
        let raw = ptr::from_ref::<Pinner>(&pinner).cast_mut();
        PINNER.store(raw, Ordering::Release);
        // SAFETY: The module starts once, so the device is not yet registered.
        Errno::check(unsafe { bindings::rs_device_register() })?;
        Ok(Self { _pinner: pinner })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the device is registered.
        unsafe { bindings::rs_device_deregister() };
    }
}

/// # Safety
///
/// Only the kernel may call this, for an open file of the device.
#[no_mangle]
unsafe extern "C" fn rs_peermem_ioctl(
    _file: *mut file,
    command: c_uint,
    argument: c_ulong,
) -> c_long {
    let size_mask = bindings::rs_ioc_size_mask;
    if command & !size_mask != bindings::rs_export_command & !size_mask {
        return c_long::from(bindings::ENOTTY).wrapping_neg();
    }
    let size = (command & size_mask) >> bindings::rs_ioc_size_shift;
    // SAFETY: The open file holds the module, whose registration therefore lives.
    let pinner = unsafe { &*PINNER.load(Ordering::Acquire) };
    let result = export(pinner, argument, size as usize);
    result.unwrap_or_else(Errno::status).into()
}

// The C side calls it by its declaration, which must agree.
const _: [unsafe extern "C" fn(*mut file, c_uint, c_ulong) -> c_long; 2] =
    [rs_peermem_ioctl, bindings::rs_peermem_ioctl];

/// Returns the new file descriptor.
fn export(pinner: &Pinner, argument: c_ulong, size: usize) -> Result<c_int, Errno> {
    let mut wanted = rs_peermem_export {
        address: 0,
        length: 0,
        flags: 0,
    };
    let read = read_argument(&mut wanted, argument, size);
    let span = Span {
        start: wanted.address,
        len: wanted.length,
    };
    let request = Request::of_current_process(span);
    let charge = read
        .and_then(|()| export::host_pages(span, bindings::rs_page_size))
        .and_then(Charge::new)
        .map_err(|cause| pinner.ledger.refuse(&request, Step::Export, cause))?;
    let export = Export::new(pinner, &request)?;
    Buffer::install(export, charge, span.len)
        .map_err(|cause| pinner.ledger.refuse(&request, Step::Export, cause))
}

fn read_argument(to: &mut rs_peermem_export, from: c_ulong, size: usize) -> Result<(), Cause> {
    if size < FIRST_SIZE {
        return Err(Cause::ShortArgument);
    }
    let (place, room) = (ptr::from_mut(to).cast(), size_of::<rs_peermem_export>());
    // SAFETY: `place` has that much room, any bytes are valid there, and the kernel checks `from`.
    match Errno::check(unsafe { bindings::rs_copy_struct_from_user(place, room, from, size) }) {
        Ok(()) if to.flags == 0 => Ok(()),
        Ok(()) => Err(Cause::UnknownFlags),
        Err(Errno::E2BIG) => Err(Cause::UnknownFields),
        Err(_) => Err(Cause::BadArgument),
    }
}
