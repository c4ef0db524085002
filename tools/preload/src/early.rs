// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Functions that come before any registration. They pass each call on unchanged, and are here only
//! to find the real registration functions, which takes the loader's lock.
//!
//! That is done at start-up if libibverbs is there by then. Otherwise, code that is linked to it
//! gets its protection domain from one of the first two. Code that uses a `dlopen` handle reaches
//! this library only if libibverbs calls itself through its PLT, and then listing the devices calls
//! the third.

use crate::missing;
use crate::verbs::{self, Pd};
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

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

#[used]
#[link_section = ".init_array"]
static AT_START_UP: extern "C" fn() = prepare;

/// Looks only once at a libibverbs, which may lack some of these. Its callers may hold locks under
/// which the loader's is not safe to take each time.
extern "C" fn prepare() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.load(Ordering::Acquire) || verbs::REG_MR.get().is_none() {
        return;
    }
    verbs::ALLOC_PD.get();
    verbs::GET_SYSFS_PATH.get();
    verbs::IMPORT_PD.get();
    verbs::REG_MR_EX.get();
    verbs::REG_MR_IOVA.get();
    verbs::REG_MR_IOVA2.get();
    DONE.store(true, Ordering::Release);
}
