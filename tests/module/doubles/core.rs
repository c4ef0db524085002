// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The peer-memory core's list of clients, and its calls for one MR. The caller supplies their
//! order.

use crate::bindings::rs_peer_ops;
use crate::runtime::{Errno, Segment};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::{ptr, slice};

#[no_mangle]
static rs_peer_core_has_flags: bool = true;

type Client = Option<(&'static rs_peer_ops, *const c_void)>;

thread_local! {
    /// By `revocable`.
    static CLIENTS: [Cell<Client>; 2] = const { [Cell::new(None), Cell::new(None)] };
    pub static INVALIDATE: Cell<fn()> = const { Cell::new(|| ()) };
}

#[no_mangle]
extern "C" fn rs_peer_register(
    revocable: bool,
    _name: *const c_char,
    _flag: bool,
    ops: &'static rs_peer_ops,
    data: *const c_void,
) -> c_int {
    let old = CLIENTS.with(|clients| clients[usize::from(revocable)].replace(Some((ops, data))));
    assert!(old.is_none(), "the client is registered already");
    0
}

#[no_mangle]
extern "C" fn rs_peer_unregister(revocable: bool) {
    CLIENTS.with(|clients| clients[usize::from(revocable)].take().unwrap());
}

#[no_mangle]
extern "C" fn rs_peer_invalidate(_core_context: u64) {
    INVALIDATE.get()();
}

#[no_mangle]
unsafe extern "C" fn rs_peer_set_header(header: *mut c_void, first: *const c_void, count: u32) {
    *header.cast::<Vec<Segment>>() = slice::from_raw_parts(first.cast(), count as usize).to_vec();
}

/// A range that a client has claimed. Dropping it calls `release`.
pub struct Claim {
    ops: &'static rs_peer_ops,
    context: *mut c_void,
}

impl Claim {
    pub fn acquire(revocable: bool, start: u64, len: u64) -> Option<Self> {
        let (ops, data) = CLIENTS.with(|clients| clients[usize::from(revocable)].get().unwrap());
        let mut context = ptr::null_mut();
        let is_claimed = unsafe { ops.acquire.unwrap()(data, revocable, start, len, &mut context) };
        is_claimed.then(|| Self { ops, context })
    }

    pub(crate) fn get_pages(&mut self) -> Result<(), Errno> {
        let get_pages = self.ops.get_pages.unwrap();
        Errno::check(unsafe { get_pages(0, 0, 1, 0, ptr::null_mut(), self.context, 7) })
    }

    pub(crate) fn dma_map(&mut self) -> Result<Vec<Segment>, Errno> {
        let (mut segments, mut count) = (Vec::new(), 0);
        let (header, device) = (ptr::from_mut(&mut segments).cast(), ptr::dangling_mut());
        Errno::check(unsafe {
            self.ops.dma_map.unwrap()(header, self.context, device, 0, &mut count)
        })?;
        assert_eq!(segments.len(), count as usize);
        Ok(segments)
    }

    pub fn dma_unmap(&mut self) {
        unsafe { self.ops.dma_unmap.unwrap()(ptr::null_mut(), self.context, ptr::null_mut()) };
    }

    pub fn put_pages(&mut self) {
        unsafe { self.ops.put_pages.unwrap()(ptr::null_mut(), self.context) };
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        unsafe { self.ops.release.unwrap()(self.context) };
    }
}
