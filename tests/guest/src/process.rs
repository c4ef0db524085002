// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scenario's own user, limits and accounts.

use std::fs;

/// Only the effective user changes, and with it the effective capabilities.
pub fn as_user<T>(uid: u32, action: impl FnOnce() -> T) -> T {
    // SAFETY: `seteuid` has no precondition.
    let become_user = |uid| assert_eq!(unsafe { libc::seteuid(uid) }, 0);
    become_user(uid);
    let result = action();
    become_user(0);
    result
}

/// The user stays as it is.
pub fn drop_capabilities() {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: Both arrays have the sizes that this version of `capset` reads.
    let result = unsafe { libc::syscall(libc::SYS_capset, &header, &sets) };
    assert_eq!(result, 0);
}

pub fn set_limit(resource: libc::__rlimit_resource_t, value: u64) {
    let limit = libc::rlimit {
        rlim_cur: value,
        rlim_max: value,
    };
    // SAFETY: `limit` is what the call takes.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
}

/// What counts against `RLIMIT_MEMLOCK`.
pub fn pinned_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
    1024 * line
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse::<u64>()
        .unwrap()
}

pub fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}
