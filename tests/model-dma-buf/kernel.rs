// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's side of `/dev/rs_peermem` and of a dma-buf, in place of `dma_buf.c` and `mm.c`.

// These stand for C, and have its contracts.
#![allow(clippy::undocumented_unsafe_blocks, non_upper_case_globals)]

use crate::bindings::{rs_buffer_ops, rs_export_handler, rs_export_request};
use crate::runtime::{Errno, Segment};
use loom::sync::Mutex;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{ptr, slice};

#[no_mangle]
static rs_page_shift: u32 = 12;

thread_local! {
    static HANDLER: Cell<(rs_export_handler, *const c_void)> = const { Cell::new((None, ptr::null())) };
    /// The newest dma-buf. No other task runs between its export and the ioctl's return.
    static EXPORTED: Cell<*mut rs_buffer_ops> = const { Cell::new(ptr::null_mut()) };
    pub static PINNED_VM: Cell<i64> = const { Cell::new(0) };
}

/// Dropping it is the last `dma_buf_put`.
pub struct DmaBuf {
    private: *mut rs_buffer_ops,
    reservation_lock: Mutex<()>,
}

impl DmaBuf {
    pub(crate) fn export(address: u64, length: u64) -> Result<Self, Errno> {
        let request = rs_export_request {
            address,
            length,
            flags: 0,
        };
        let (handler, data) = HANDLER.get();
        let argument = ptr::from_ref(&request) as u64;
        Errno::check(unsafe { handler.unwrap()(data, argument, 24) })?;
        Ok(Self {
            private: EXPORTED.get(),
            reservation_lock: Mutex::new(()),
        })
    }

    /// As `dma_buf_dynamic_attach`, which lists the attachment under the reservation lock.
    pub(crate) fn attach(&self, device: usize, peer2peer: bool) -> Result<Attachment<'_>, Errno> {
        let mut private = ptr::null_mut();
        let attach = self.operations().attach.unwrap();
        Errno::check(unsafe {
            attach(
                self.private,
                device as *mut _,
                peer2peer,
                u32::MAX,
                &mut private,
            )
        })?;
        drop(self.reservation_lock.lock().unwrap());
        Ok(Attachment {
            buffer: self,
            private,
        })
    }

    fn operations(&self) -> &rs_buffer_ops {
        unsafe { &*self.private }
    }
}

impl Drop for DmaBuf {
    fn drop(&mut self) {
        unsafe { self.operations().release.unwrap()(self.private) };
    }
}

pub struct Attachment<'a> {
    buffer: &'a DmaBuf,
    private: *mut c_void,
}

impl Attachment<'_> {
    /// The DMA address at which the dma-buf starts.
    pub fn map(&self) -> u64 {
        let _reservation_lock = self.buffer.reservation_lock.lock().unwrap();
        let table = unsafe { self.buffer.operations().map.unwrap()(self.private) };
        let address = unsafe { table.cast::<Segment>().read() }.address;
        unsafe { crate::bindings::rs_sg_free(table.cast(), 0) };
        address
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        let detach = self.buffer.operations().detach.unwrap();
        unsafe { detach(self.buffer.private, self.private) };
    }
}

#[no_mangle]
extern "C" fn rs_device_register(handler: rs_export_handler, data: *const c_void) -> c_int {
    HANDLER.set((handler, data));
    0
}

#[no_mangle]
extern "C" fn rs_device_deregister() {
    HANDLER.set((None, ptr::null()));
}

#[no_mangle]
extern "C" fn rs_read_export_request(
    to: &mut rs_export_request,
    from: &rs_export_request,
    _size: u64,
) -> c_int {
    *to = *from;
    0
}

#[no_mangle]
extern "C" fn rs_dma_buf_export(private: *mut rs_buffer_ops, _size: u64) -> *mut rs_buffer_ops {
    EXPORTED.set(private);
    private
}

#[no_mangle]
extern "C" fn rs_dma_buf_fd(_buffer: *mut c_void) -> c_int {
    0
}

#[no_mangle]
extern "C" fn rs_dma_buf_put(_buffer: *mut c_void) {
    unreachable!("the descriptor table is never full");
}

/// A table is its entries.
#[no_mangle]
extern "C" fn rs_sg_table_new(first: *mut c_void, _count: u32) -> *mut c_void {
    first
}

#[no_mangle]
extern "C" fn rs_can_do_mlock() -> bool {
    true
}

#[no_mangle]
extern "C" fn rs_has_ipc_lock() -> bool {
    false
}

#[no_mangle]
extern "C" fn rs_memlock_limit() -> u64 {
    u64::MAX
}

#[no_mangle]
extern "C" fn rs_pinned_vm_add(_mm: *mut c_void, pages: i64) -> i64 {
    PINNED_VM.set(PINNED_VM.get() + pages);
    PINNED_VM.get()
}

#[no_mangle]
extern "C" fn rs_mmgrab_current() -> *mut c_void {
    ptr::dangling_mut()
}

#[no_mangle]
extern "C" fn rs_mmdrop(_mm: *mut c_void) {}
