// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The clock.

use crate::bindings;

/// Seconds since the epoch.
pub(crate) fn unix_time() -> i64 {
    // SAFETY: The function has no precondition.
    unsafe { bindings::rs_unix_time() }
}
