// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The little of libibverbs' interface that is needed. It is all stable ABI.

use crate::symbol::symbols;
use std::ffi::{c_char, c_int, c_uint, c_void};

/// Local write; remote write, read and atomics; and relaxed ordering.
pub const DMA_BUF_ACCESS: c_uint = 0xf | (1 << 20);
/// Flags that a registration is free to ignore.
pub const OPTIONAL_ACCESS: c_uint = (1 << 30) - (1 << 20);

pub const HAS_IOVA: u64 = 1 << 0;
pub const HAS_ADDRESS: u64 = 1 << 1;
pub const HAS_FD: u64 = 1 << 2;
pub const HAS_FD_OFFSET: u64 = 1 << 3;
pub const HAS_DMAH: u64 = 1 << 4;

pub type Pd = c_void;

/// The start of `struct ibv_mr`.
#[repr(C)]
pub struct Mr {
    context: *mut c_void,
    pd: *mut Pd,
    pub address: *mut c_void,
}

/// The start of `struct ibv_mr_init_attr`. A field after `mask` counts only if that says so.
#[repr(C)]
pub struct InitAttr {
    pub length: usize,
    pub access: c_int,
    pub mask: u64,
    pub iova: u64,
    pub address: *mut c_void,
    pub fd: c_int,
    pub fd_offset: u64,
    pub dmah: *mut c_void,
}

symbols! { "libibverbs":
    pub GET_SYSFS_PATH = c"ibv_get_sysfs_path" @ c"IBVERBS_1.0": fn() -> *const c_char;
    pub ALLOC_PD = c"ibv_alloc_pd" @ c"IBVERBS_1.1": fn(*mut c_void) -> *mut Pd;
    pub IMPORT_PD = c"ibv_import_pd" @ c"IBVERBS_1.10": fn(*mut c_void, u32) -> *mut Pd;
    pub REG_MR = c"ibv_reg_mr" @ c"IBVERBS_1.1":
        fn(*mut Pd, *mut c_void, usize, c_int) -> *mut Mr;
    pub REG_MR_IOVA = c"ibv_reg_mr_iova" @ c"IBVERBS_1.7":
        fn(*mut Pd, *mut c_void, usize, u64, c_int) -> *mut Mr;
    pub REG_MR_IOVA2 = c"ibv_reg_mr_iova2" @ c"IBVERBS_1.8":
        fn(*mut Pd, *mut c_void, usize, u64, c_uint) -> *mut Mr;
    pub REG_DMABUF_MR = c"ibv_reg_dmabuf_mr" @ c"IBVERBS_1.12":
        fn(*mut Pd, u64, usize, u64, c_int, c_int) -> *mut Mr;
    pub REG_MR_EX = c"ibv_reg_mr_ex" @ c"IBVERBS_1.15":
        fn(*mut Pd, *mut InitAttr) -> *mut Mr;
}
