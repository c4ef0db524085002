// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reuses loom's stacks. It maps new ones for each interleaving, which takes half of its time.
//!
//! These functions replace the C library's for this program's own calls.

use libc::{c_int, c_void, off_t, MAP_STACK};
use std::sync::Mutex;

struct Stack {
    address: usize,
    len: usize,
    is_free: bool,
}

static STACKS: Mutex<Vec<Stack>> = Mutex::new(Vec::new());

#[no_mangle]
unsafe extern "C" fn mmap(
    hint: *mut c_void,
    len: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    let is_stack = flags & MAP_STACK != 0;
    let mut stacks = STACKS.lock().unwrap();
    let fits = |stack: &&mut Stack| is_stack && stack.is_free && stack.len == len;
    if let Some(stack) = stacks.iter_mut().find(fits) {
        stack.is_free = false;
        return stack.address as _;
    }
    // SAFETY: This is the call that the caller asked for, under its other name.
    let address = unsafe { libc::mmap64(hint, len, protection, flags, fd, offset) };
    if is_stack && address != libc::MAP_FAILED {
        stacks.push(Stack {
            address: address as _,
            len,
            is_free: false,
        });
    }
    address
}

#[no_mangle]
unsafe extern "C" fn munmap(address: *mut c_void, len: usize) -> c_int {
    let mut stacks = STACKS.lock().unwrap();
    let is_it = |stack: &&mut Stack| (stack.address, stack.len) == (address as _, len);
    match stacks.iter_mut().find(is_it) {
        Some(stack) => {
            stack.is_free = true;
            0
        }
        // SAFETY: This is the call that the caller asked for.
        None => unsafe { libc::syscall(libc::SYS_munmap, address, len) as c_int },
    }
}
