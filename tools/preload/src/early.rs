// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Functions that come before any registration. They pass each call on unchanged, and are here only
//! to find the real registration functions, which takes the loader's lock.
//!
//! Code that is linked to libibverbs gets its protection domain from one of the first two. Code that
//! uses a `dlopen` handle reaches this library only through the calls that libibverbs makes to
//! itself, and listing the devices makes the third.

use crate::missing;
use crate::verbs::{self, Pd};
use std::ffi::{c_char, c_void};

#[no_mangle]
pub unsafe extern "C" fn ibv_alloc_pd(context: *mut c_void) -> *mut Pd {
    prepare();
    let real = verbs::ALLOC_PD.get();
    // SAFETY: This is the caller's argument.
    real.map_or_else(missing, |real| unsafe { real(context) })
}

#[no_mangle]
pub unsafe extern "C" fn ibv_import_pd(context: *mut c_void, handle: u32) -> *mut Pd {
    prepare();
    let real = verbs::IMPORT_PD.get();
    // SAFETY: These are the caller's arguments.
    real.map_or_else(missing, |real| unsafe { real(context, handle) })
}

/// Its callers expect no failure, so without the real function they get that function's default.
#[no_mangle]
pub extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    prepare();
    let real = verbs::GET_SYSFS_PATH.get();
    // SAFETY: This has no precondition.
    real.map_or(c"/sys".as_ptr(), |real| unsafe { real() })
}

fn prepare() {
    verbs::REG_MR.get();
    verbs::REG_MR_IOVA.get();
    verbs::REG_MR_IOVA2.get();
    verbs::REG_MR_EX.get();
}
