// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The misc device and the kernel's dma-buf interface, behind [`Exporter`] and [`Buffer`].
//!
//! # Safety
//!
//! Only `bindings/dma_buf.c` calls the `extern "C"` functions here, and all of them may sleep. The
//! kernel promises that:
//!
//! - `release` is the last call for a dma-buf, and `detach` the last for an attachment;
//! - an attachment comes to `map` and `detach` only after `attach` has succeeded;
//! - it holds the module until `release` has returned.

use crate::bindings::{self, device, rs_buffer_ops, rs_export_request, sg_table};
use crate::runtime::{Box, Errno, PciDevice, Scatterlist};
use core::ffi::{c_int, c_void};
use core::mem;
use core::ptr::{self, NonNull};

/// Serves the ioctl of `/dev/rs_peermem`.
pub(super) trait Exporter: Send + Sync + 'static {
    /// Returns the new file descriptor.
    fn export(&self, argument: Argument) -> Result<c_int, Errno>;
}

/// The ioctl's argument, in the calling process's memory.
pub(super) struct Argument {
    address: u64,
    /// As the ioctl's number gives it.
    pub(super) size: u64,
}

impl Argument {
    /// Fails with `E2BIG` if the argument is longer than `request`, and the rest is not zero.
    pub(super) fn read(&self, request: &mut rs_export_request) -> Result<(), Errno> {
        // SAFETY: `request` is writable, any bytes are valid there, and the kernel checks the
        // user's address.
        Errno::check(unsafe { bindings::rs_read_export_request(request, self.address, self.size) })
    }
}

/// `/dev/rs_peermem`.
///
/// # Invariants
///
/// The device is registered, with `_exporter` as its data.
pub(super) struct Device<T> {
    _exporter: Box<T>,
}

impl<T: Exporter> Device<T> {
    /// Fails with `EBUSY` if there is one already.
    pub(super) fn register(exporter: T) -> Result<Self, Errno> {
        let exporter = Box::new(exporter)?;
        let data = ptr::from_ref::<T>(&exporter).cast();
        // SAFETY: `data` is what the handler expects, and `drop` deregisters before it is freed.
        Errno::check(unsafe { bindings::rs_device_register(Some(export::<T>), data) })?;
        Ok(Self {
            _exporter: exporter,
        })
    }
}

impl<T> Drop for Device<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the device is registered.
        unsafe { bindings::rs_device_deregister() };
    }
}

unsafe extern "C" fn export<T: Exporter>(data: *const c_void, address: u64, size: u64) -> c_int {
    // SAFETY: `data` is from `Device::register`, and deregistering waits for this call.
    let exporter = unsafe { &*data.cast::<T>() };
    exporter
        .export(Argument { address, size })
        .unwrap_or_else(Errno::status)
}

/// A device that attaches to a dma-buf.
pub(super) struct Importer {
    /// `None` unless it is on PCI.
    pub(super) device: Option<PciDevice>,
    pub(super) allows_peer_to_peer: bool,
    pub(super) max_segment_bytes: u32,
}

/// The private data of one dma-buf. The last `dma_buf_put` drops it.
pub(super) trait Buffer: Send + Sync + 'static {
    type Attachment: Send + Sync;

    fn attach(&self, importer: Importer) -> Result<Box<Self::Attachment>, Errno>;

    fn detach(&self, attachment: &Self::Attachment);

    /// Runs under the dma-buf's reservation lock, and may be on a NIC's page-fault path.
    fn map(attachment: &Self::Attachment) -> Result<SgTable, Errno>;
}

/// An `sg_table` for an importer. It is freed only by `unmap_dma_buf`.
///
/// # Invariants
///
/// The pointer is from `rs_sg_table_new`.
pub(super) struct SgTable(NonNull<sg_table>);

impl SgTable {
    pub(super) fn new(scatterlist: Scatterlist) -> Result<Self, Errno> {
        let (first, count) = scatterlist.as_raw();
        // SAFETY: The entries are live. On success the table owns them, and we forget them.
        let table = NonNull::new(unsafe { bindings::rs_sg_table_new(first, count) });
        table
            .map(Self)
            .ok_or(Errno::ENOMEM)
            .inspect(|_| mem::forget(scatterlist))
    }
}

/// The C side knows only the first field.
#[repr(C)]
struct Private<B> {
    operations: rs_buffer_ops,
    buffer: B,
}

/// Makes a dma-buf of `len` bytes, and returns the current process's descriptor for it. The error
/// is `ENOMEM` or `EMFILE`.
pub(super) fn install<B: Buffer>(buffer: B, len: u64) -> Result<c_int, Errno> {
    let operations = rs_buffer_ops {
        attach: Some(attach::<B>),
        detach: Some(detach::<B>),
        map: Some(map::<B>),
        release: Some(release::<B>),
    };
    let private = Box::into_raw(Box::new(Private { operations, buffer })?).cast();
    // SAFETY: `private` starts with the operations, which take it for the `Private<B>` that it is.
    let raw = unsafe { bindings::rs_dma_buf_export(private, len) };
    if raw.is_null() {
        // SAFETY: There is no dma-buf, so the box is still ours.
        unsafe { release::<B>(private) };
        return Err(Errno::ENOMEM);
    }
    // SAFETY: We have the dma-buf's one reference. Success hands it to the descriptor, which
    // another thread may close at once, and nothing here is used after that.
    let descriptor = unsafe { bindings::rs_dma_buf_fd(raw) };
    if descriptor < 0 {
        // SAFETY: The reference is still ours. Dropping it leads to `release`.
        unsafe { bindings::rs_dma_buf_put(raw) };
        return Err(Errno::EMFILE);
    }
    Ok(descriptor)
}

unsafe extern "C" fn attach<B: Buffer>(
    private: *const rs_buffer_ops,
    device: *mut device,
    allows_peer_to_peer: bool,
    max_segment_bytes: u32,
    attachment: *mut *mut c_void,
) -> c_int {
    // SAFETY: `private` is from `install`, and the importer holds the dma-buf and its own device.
    let (private, device) = unsafe {
        (
            &*private.cast::<Private<B>>(),
            PciDevice::from_device(device),
        )
    };
    let importer = Importer {
        device,
        allows_peer_to_peer,
        max_segment_bytes,
    };
    private
        .buffer
        .attach(importer)
        .map_or_else(Errno::status, |boxed| {
            // SAFETY: This is the attachment's `priv`, which is the exporter's to write.
            unsafe { attachment.write(Box::into_raw(boxed).cast()) };
            0
        })
}

unsafe extern "C" fn detach<B: Buffer>(private: *const rs_buffer_ops, attachment: *mut c_void) {
    // SAFETY: `private` is from `install`, and the importer holds the dma-buf. `attachment` is the
    // box that `attach` gave up, and this is its last use.
    let (private, attachment) = unsafe {
        (
            &*private.cast::<Private<B>>(),
            Box::from_raw(attachment.cast()),
        )
    };
    private.buffer.detach(&attachment);
}

unsafe extern "C" fn map<B: Buffer>(attachment: *const c_void) -> *mut sg_table {
    // SAFETY: `attachment` is the box that `attach` gave up, which is live until `detach`.
    let attachment = unsafe { &*attachment.cast() };
    B::map(attachment).map_or_else(Errno::as_pointer, |table| table.0.as_ptr())
}

unsafe extern "C" fn release<B>(private: *mut rs_buffer_ops) {
    // SAFETY: `private` is the box that `install` gave up, and this is its last use.
    drop(unsafe { Box::from_raw(private.cast::<Private<B>>()) });
}
