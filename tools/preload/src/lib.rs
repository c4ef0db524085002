// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `librs_peermem_preload.so`: lets a program hand `ibv_reg_mr` a GPU pointer on a kernel that has
//! no peer-memory core. `Documentation/dma-buf.md` says how to use it.
//!
//! Each function here calls the real one first, and has nothing to add unless that fails.
//!
//! # Safety
//!
//! Each has the contract of its namesake in libibverbs.

#![allow(clippy::missing_safety_doc)]

mod convert;
mod cuda;
mod early;
mod settings;
mod symbol;
mod verbs;

use convert::Registration;
use std::ffi::{c_int, c_uint, c_void};
use std::{panic, ptr};
use verbs::{InitAttr, Mr, Pd};

#[no_mangle]
pub unsafe extern "C" fn ibv_reg_mr(
    pd: *mut Pd,
    address: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut Mr {
    let (real, iova) = (verbs::REG_MR.get(), address as u64);
    intercept(
        // SAFETY: These are the caller's arguments.
        || real.map(|real| unsafe { real(pd, address, length, access) }),
        // SAFETY: The caller's domain is live.
        || Some(unsafe { Registration::new(pd, address, length, iova, access as c_uint) }),
    )
}

#[no_mangle]
pub unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut Pd,
    address: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut Mr {
    let real = verbs::REG_MR_IOVA.get();
    intercept(
        // SAFETY: These are the caller's arguments.
        || real.map(|real| unsafe { real(pd, address, length, iova, access) }),
        // SAFETY: The caller's domain is live.
        || Some(unsafe { Registration::new(pd, address, length, iova, access as c_uint) }),
    )
}

#[no_mangle]
pub unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut Pd,
    address: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Mr {
    let real = verbs::REG_MR_IOVA2.get();
    intercept(
        // SAFETY: These are the caller's arguments.
        || real.map(|real| unsafe { real(pd, address, length, iova, access) }),
        // SAFETY: The caller's domain is live.
        || Some(unsafe { Registration::new(pd, address, length, iova, access) }),
    )
}

#[no_mangle]
pub unsafe extern "C" fn ibv_reg_mr_ex(pd: *mut Pd, attributes: *mut InitAttr) -> *mut Mr {
    let real = verbs::REG_MR_EX.get();
    intercept(
        // SAFETY: These are the caller's arguments.
        || real.map(|real| unsafe { real(pd, attributes) }),
        // SAFETY: The caller's domain and attributes are live.
        || unsafe { Registration::of_attributes(pd, attributes) },
    )
}

/// `real` is `None` if libibverbs lacks the function, and `wanted` if no pointer was given.
fn intercept(
    real: impl FnOnce() -> Option<*mut Mr>,
    wanted: impl FnOnce() -> Option<Registration> + panic::UnwindSafe,
) -> *mut Mr {
    let is_nested = set_inside(true);
    let mr = match real() {
        None => missing(),
        Some(mr) if is_nested || !mr.is_null() => mr,
        Some(_) => {
            let errno = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
            let converted = uncancellable(|| panic::catch_unwind(|| wanted()?.convert(errno)));
            converted.ok().flatten().unwrap_or_else(|| fail(errno))
        }
    };
    set_inside(is_nested);
    mr
}

/// libibverbs has some of these functions call others, and only the outermost is to convert.
fn set_inside(is_inside: bool) -> bool {
    extern "C" {
        fn rs_preload_set_inside(is_inside: bool) -> bool;
    }
    // SAFETY: `inside.c` has this function, which only swaps a flag of the current thread's.
    unsafe { rs_preload_set_inside(is_inside) }
}

fn missing<T>() -> *mut T {
    uncancellable(|| settings::log(format_args!("no loaded libibverbs has this function")));
    fail(libc::EOPNOTSUPP)
}

fn fail<T>(errno: c_int) -> *mut T {
    // SAFETY: Every thread has an errno.
    unsafe { libc::__errno_location().write(errno) };
    ptr::null_mut()
}

/// `open` and `close` are points at which a cancelled thread would unwind through this library.
fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    extern "C" {
        fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    }
    let mut state = 0;
    // SAFETY: The state is a valid one, and `state` is writable.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state) };
    let result = work();
    // SAFETY: As above.
    unsafe { pthread_setcancelstate(state, &mut state) };
    result
}
