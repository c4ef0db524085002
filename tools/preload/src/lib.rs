// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `librs_peermem_preload.so`: lets a program hand `ibv_reg_mr` a GPU pointer on a kernel that has
//! no peer-memory core. `Documentation/dma-buf.md` says how to use it.
//!
//! Every copy of libibverbs sends its commands through `ioctl`, so that is the one function that
//! the library replaces. If the kernel refuses a registration and CUDA knows the pointer, the
//! command is sent again with a dma-buf in place of the pointer. Any registration that still fails,
//! also of host memory or of the program's own dma-buf, gets a line in the log.
//!
//! Once a region has been converted, the library reads each verbs command before the kernel does.
//! A wild pointer to a command then crashes the program, where the kernel would give `EFAULT`.

mod command;
mod convert;
mod converted;
mod cuda;
mod explain;
mod fork;
mod iommu;
mod loaded;
mod log;
mod next;
mod nic;
mod registration;
mod request;
mod settings;

use command::Command;
use registration::Registration;
use request::Request;
use rs_peermem_bindings::verbs::RDMA_VERBS_IOCTL;
use std::ffi::{c_int, c_ulong, c_void};
use std::{io, panic};

#[used]
#[link_section = ".init_array"]
static AT_START_UP: extern "C" fn() = {
    extern "C" fn start() {
        next::find();
        fork::install_handlers();
    }
    start
};

/// On x86-64 and arm64, a variadic argument is passed as a named one is.
///
/// # Safety
///
/// As for libc's `ioctl`.
#[no_mangle]
pub unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: These are the caller's arguments. The kernel reads only 32 bits of a request.
    unsafe {
        if request as u32 == RDMA_VERBS_IOCTL && !argument.is_null() {
            verbs_ioctl(fd, request, argument)
        } else {
            next::ioctl(fd, request, argument)
        }
    }
}

/// # Safety
///
/// As for [`ioctl`], and `request` is `RDMA_VERBS_IOCTL`.
unsafe fn verbs_ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if converted::any() {
        // SAFETY: The argument of this request is a command, which is ours until we return.
        let command = unsafe { Command::at(fd, argument) };
        if command.is_some_and(|command| converted::is_reregistered_by(&command)) {
            guarded(log::refused_reregistration);
            return fail(libc::EINVAL);
        }
    }

    // SAFETY: These are the caller's arguments.
    let result = unsafe { next::ioctl(fd, request, argument) };
    if result != -1 {
        return result;
    }
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    // SAFETY: As above, and that is what the command failed with.
    let command = unsafe { Command::that_failed(fd, argument, errno) };
    let converted = command
        .and_then(|command| guarded(panic::AssertUnwindSafe(|| after_failure(command, errno))));
    match converted {
        Some(true) => 0,
        _ => fail(errno),
    }
}

/// Returns whether the command has now succeeded after all.
fn after_failure(command: Command<'_>, errno: c_int) -> bool {
    if let Some(request) = Request::of_dma_buf(&command) {
        log::failed(&request, errno, || explain::explain(&request, errno));
        return false;
    }
    // After the second, libibverbs sends an older command for the same request.
    !matches!(errno, libc::EBADF | libc::EPROTONOSUPPORT)
        && Registration::of(command).is_some_and(|it| convert::convert(it, errno))
}

fn fail(errno: c_int) -> c_int {
    // SAFETY: Every thread has an errno.
    unsafe { libc::__errno_location().write(errno) };
    -1
}

/// Keeps a panic from the program. It also defers cancellation, which `open` and `close` would act
/// on and `ioctl` does not.
fn guarded<T>(work: impl FnOnce() -> T + panic::UnwindSafe) -> Option<T> {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    extern "C" {
        fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
    }
    let mut state = 0;
    // SAFETY: The state is a valid one, and `state` is writable.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state) };
    let result = panic::catch_unwind(work).ok();
    // SAFETY: As above.
    unsafe { pthread_setcancelstate(state, &mut state) };
    result
}
