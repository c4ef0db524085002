// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading the clock, and waiting.

use crate::bindings;

/// Seconds since the epoch.
pub(crate) fn unix_time() -> i64 {
    let mut now = bindings::timespec64 {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is writable.
    unsafe { bindings::ktime_get_real_ts64(&mut now) };
    now.tv_sec
}

/// Waits a little, before another try at something that failed.
pub(crate) fn back_off() {
    // SAFETY: All of this module runs where it may sleep.
    unsafe { bindings::msleep(20) };
}
