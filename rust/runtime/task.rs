// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The current task.

use crate::bindings;

/// The current thread's id in the initial PID namespace, which is above zero.
#[cfg(rs_backend = "peer_memory")]
pub(crate) fn thread_id() -> i32 {
    // SAFETY: The function only reads the current task.
    unsafe { bindings::rs_current_pid() }
}

/// The current process's id in the initial PID namespace, unless this task is exiting.
#[cfg(rs_backend = "peer_memory")]
pub(crate) fn live_tgid() -> Option<i32> {
    // SAFETY: The functions only read the current task.
    unsafe { (!bindings::rs_current_is_exiting()).then(|| bindings::rs_current_tgid()) }
}

/// Waits a little, before another try at something that failed.
#[cfg(rs_backend = "peer_memory")]
pub(crate) fn back_off() {
    // SAFETY: All of this module runs in process context, where it may sleep.
    unsafe { bindings::rs_msleep(20) };
}

/// Whether a fatal signal is pending.
pub(crate) fn is_killed() -> bool {
    // SAFETY: The function only reads the current task.
    unsafe { bindings::rs_current_is_killed() }
}
