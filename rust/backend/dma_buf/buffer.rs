// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One dma-buf, and the functions that the kernel calls for it. All of them may sleep.
//!
//! # Safety
//!
//! Only the kernel's dma-buf code may call these, and only for a dma-buf that has [`OPERATIONS`].
//! It promises that:
//!
//! - [`release`] is the last call for a dma-buf, and [`detach`] the last for an attachment;
//! - an attachment comes to the others only after it has passed [`attach`];
//! - [`unmap`] gets each table from [`map`] once, with the links that it had.

use super::memlock::Charge;
use crate::bindings::{
    self, dma_buf, dma_buf_attachment, dma_buf_ops, dma_data_direction, sg_table,
};
use crate::region::export::{Attachment, Export};
use crate::region::{Cause, Step};
use crate::runtime::{Box, Errno, Lock, PciDevice, SgTable, Shared};
use core::ffi::c_int;
use core::mem;

/// Without `pin`, some kernels would map once at `attach`, and hand that table to every map.
const OPERATIONS: &dma_buf_ops = &dma_buf_ops {
    attach: Some(attach),
    detach: Some(detach),
    pin: Some(pin),
    unpin: Some(unpin),
    map_dma_buf: Some(map),
    unmap_dma_buf: Some(unmap),
    release: Some(release),
    // SAFETY: The other fields are optional functions and flags, for which zero means none.
    ..unsafe { mem::zeroed() }
};

/// A dma-buf's private data. The pin ends before its charge does.
pub(super) struct Buffer {
    export: Shared<Export>,
    _charge: Charge,
}

impl Buffer {
    /// Makes a dma-buf of `len` bytes, and returns the current process's descriptor for it.
    pub(super) fn install(export: Export, charge: Charge, len: u64) -> Result<c_int, Cause> {
        let buffer = Self {
            export: Shared::new(export, Lock::Export).map_err(|_| Cause::NoMemory)?,
            _charge: charge,
        };
        let data = Box::into_raw(Box::new(buffer).map_err(|_| Cause::NoMemory)?);
        // SAFETY: The operations are static, and take `data` for the boxed `Buffer` that it is.
        let raw = unsafe { bindings::rs_dma_buf_export(OPERATIONS, len as usize, data.cast()) };
        if raw.is_null() {
            // SAFETY: There is no dma-buf, so the box is still ours.
            drop(unsafe { Box::from_raw(data) });
            return Err(Cause::NoMemory);
        }
        // SAFETY: We have the dma-buf's one reference. Success hands it to the descriptor, which
        // another thread may close at once, and nothing here is used after that.
        let descriptor = unsafe { bindings::dma_buf_fd(raw, bindings::O_CLOEXEC as c_int) };
        if descriptor < 0 {
            // SAFETY: The reference is still ours. Dropping it leads to `release`.
            unsafe { bindings::dma_buf_put(raw) };
            return Err(Cause::NoDescriptor);
        }
        Ok(descriptor)
    }

    /// # Safety
    ///
    /// `raw` must be from [`Buffer::install`], and must not be released during `'a`.
    unsafe fn of<'a>(raw: *mut dma_buf) -> &'a Self {
        // SAFETY: The private data of such a dma-buf is a `Buffer` until its release.
        unsafe { &*bindings::rs_dma_buf_priv(raw).cast() }
    }
}

/// The driver maps here and not in [`map`], which runs under the dma-buf's reservation lock and
/// may be on a NIC's fault path.
unsafe extern "C" fn attach(raw: *mut dma_buf, importer: *mut dma_buf_attachment) -> c_int {
    // SAFETY: The importer holds the dma-buf, and has filled in its device, which it keeps until
    // `detach` has ended the mapping.
    let (buffer, device, does_peer_to_peer) = unsafe {
        let device = PciDevice::from_device((*importer).dev);
        (Buffer::of(raw), device, (*importer).peer2peer)
    };
    let mut export = buffer.export.lock();
    let attached = export.attach(device, does_peer_to_peer).and_then(|new| {
        let index = new.index;
        Box::new(new).map_err(|_| {
            export.detach(index);
            export.refuse(Step::Map, Cause::NoMemory)
        })
    });
    attached.map_or_else(Errno::status, |attachment| {
        // SAFETY: This field is the exporter's, and nobody else has the attachment yet.
        unsafe { (*importer).priv_ = Box::into_raw(attachment).cast() };
        0
    })
}

unsafe extern "C" fn detach(raw: *mut dma_buf, importer: *mut dma_buf_attachment) {
    // SAFETY: The importer holds the dma-buf. `attach` left a box here, and this is its last use.
    let (buffer, attachment) = unsafe {
        (
            Buffer::of(raw),
            Box::<Attachment>::from_raw((*importer).priv_.cast()),
        )
    };
    buffer.export.lock().detach(attachment.index);
}

/// The memory never moves.
extern "C" fn pin(_importer: *mut dma_buf_attachment) -> c_int {
    0
}

extern "C" fn unpin(_importer: *mut dma_buf_attachment) {}

/// Each call gets a table of its own, because the RDMA core edits it.
unsafe extern "C" fn map(
    importer: *mut dma_buf_attachment,
    _: dma_data_direction,
) -> *mut sg_table {
    // SAFETY: `attach` left an `Attachment` here, which stays unchanged until `detach`.
    let attachment = unsafe { &*(*importer).priv_.cast::<Attachment>() };
    let table = attachment.describe(|segments| Box::new(SgTable::new(segments.iter().copied())?));
    table.map_or_else(Errno::as_pointer, |table| Box::into_raw(table).cast())
}

unsafe extern "C" fn unmap(
    _: *mut dma_buf_attachment,
    table: *mut sg_table,
    _: dma_data_direction,
) {
    // SAFETY: This is the box that `map` gave up, and its last use.
    drop(unsafe { Box::<SgTable>::from_raw(table.cast()) });
}

/// The kernel holds the module until this has returned.
unsafe extern "C" fn release(raw: *mut dma_buf) {
    // SAFETY: This is the box that `install` gave up, and its last use.
    drop(unsafe { Box::<Buffer>::from_raw(bindings::rs_dma_buf_priv(raw).cast()) });
}
