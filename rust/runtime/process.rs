// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who is calling.

use super::Name;
use crate::bindings;
use core::mem::MaybeUninit;

/// A user, as the initial user namespace numbers them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Uid(pub(crate) u32);

impl Uid {
    pub(crate) const ROOT: Self = Self(0);
}

/// A thread, for telling whether it is the current one. Another may succeed it once it has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Task(i32);

impl Task {
    pub(crate) fn current() -> Self {
        // SAFETY: This only reads the current task.
        Self(unsafe { bindings::rs_current_pid() })
    }
}

/// A copy of what identifies a process. It may outlive the process.
#[derive(Clone, Copy)]
pub(crate) struct Process {
    /// In the initial PID namespace.
    pub(crate) pid: i32,
    /// The effective user.
    pub(crate) uid: Uid,
    pub(crate) name: Name,
}

impl Process {
    pub(crate) fn current() -> Self {
        let mut process = MaybeUninit::uninit();
        // SAFETY: This reads the current task, and fills in every field.
        let process = unsafe {
            bindings::rs_current_process(process.as_mut_ptr());
            process.assume_init()
        };
        Self {
            pid: process.tgid,
            uid: Uid(process.euid),
            name: Name(process.comm),
        }
    }

    /// Whether the current task belongs to this process, and is not yet tearing it down.
    pub(crate) fn is_current(&self) -> bool {
        // SAFETY: These only read the current task.
        unsafe { bindings::rs_current_tgid() == self.pid && !bindings::rs_current_is_exiting() }
    }
}
