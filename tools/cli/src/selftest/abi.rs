// SPDX-License-Identifier: GPL-2.0 OR MIT

//! libibverbs' structs, which are stable ABI. Those that it allocates are cut short.

use std::ffi::{c_int, c_void};

pub type Handle = *mut c_void;

/// `ibv_post_send` and `ibv_poll_cq` are inline functions that call through this.
#[repr(C)]
pub struct Context {
    _device_and_other_operations: [usize; 12],
    pub poll_cq: unsafe extern "C" fn(Handle, c_int, *mut Completion) -> c_int,
    _more_operations: [usize; 13],
    pub post_send: unsafe extern "C" fn(*mut Qp, *mut SendRequest, *mut *mut SendRequest) -> c_int,
}

#[repr(C)]
pub struct Qp {
    _objects: [usize; 6],
    _handle: u32,
    pub number: u32,
}

#[repr(C)]
pub struct Mr {
    _objects_and_range: [usize; 4],
    _handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct QpInit {
    pub context: usize,
    pub send_cq: usize,
    pub recv_cq: usize,
    pub srq: usize,
    /// Requests to send and to receive, entries in each, and inline bytes.
    pub capacities: [u32; 5],
    pub kind: u32,
    pub signal_all: c_int,
}

#[repr(C, align(8))]
#[derive(Default)]
pub struct GlobalRoute {
    pub gid: [u8; 16],
    pub flow_label: u32,
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct Path {
    pub global: GlobalRoute,
    pub lid: u16,
    pub level_bits_and_rate: [u8; 3],
    pub is_global: u8,
    pub port: u8,
}

#[repr(C)]
#[derive(Default)]
pub struct QpAttributes {
    pub state: u32,
    pub current_state: u32,
    pub mtu: u32,
    pub migration_qkey_and_psns: [u32; 4],
    pub peer: u32,
    pub access: u32,
    pub capacities: [u32; 5],
    pub path: Path,
    pub other_path: Path,
    pub pkeys_and_draining: [u8; 6],
    pub reads_out: u8,
    pub reads_in: u8,
    pub rnr_timer: u8,
    pub port: u8,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
    pub other_port_and_timeout: [u8; 2],
    pub rate_limit: u32,
}

#[repr(C)]
pub struct Entry {
    pub address: u64,
    pub length: u32,
    pub lkey: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct SendRequest {
    pub id: u64,
    pub next: usize,
    pub entries: usize,
    pub entry_count: c_int,
    pub opcode: u32,
    pub flags: u32,
    pub immediate: u32,
    pub remote_address: u64,
    pub rkey: u32,
    pub rest: [u32; 19],
}

#[repr(C)]
#[derive(Default)]
pub struct Completion {
    pub id: u64,
    pub status: u32,
    pub opcode: u32,
    pub vendor_error: u32,
    pub rest: [u32; 7],
}

const _: () = assert!(size_of::<QpInit>() == 64 && size_of::<QpAttributes>() == 144);
const _: () = assert!(size_of::<SendRequest>() == 128 && size_of::<Completion>() == 48);
