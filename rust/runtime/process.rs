// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who is calling.

use crate::bindings::{self, rs_pid_namespace};
use core::fmt::{self, Write};
use core::mem::MaybeUninit;

/// A user, as the initial user namespace numbers them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Uid(pub(crate) u32);

/// Identifies a PID namespace. Its inode number alone would not, because those are reused.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PidNamespace(u64, u32);

impl PidNamespace {
    pub(crate) const INITIAL: Self = Self(0, 0);

    pub(super) fn new(raw: rs_pid_namespace) -> Self {
        Self(raw.init_start_time, raw.inode)
    }
}

/// A copy of what identifies a process. It may outlive the process.
#[derive(Clone, Copy)]
pub(crate) struct Process {
    /// In the initial PID namespace.
    pub(crate) pid: i32,
    /// The effective user.
    pub(crate) uid: Uid,
    /// The user who made its user namespace, and may have many uids there. Root, for the host's.
    pub(crate) namespace_owner: Uid,
    pub(crate) name: Comm,
    pub(crate) pid_namespace: PidNamespace,
    /// The same for all of a container, whatever namespaces it makes within itself.
    pub(crate) container: PidNamespace,
}

impl Process {
    pub(crate) fn current() -> Self {
        let mut process = MaybeUninit::uninit();
        // SAFETY: The function reads the current task, and fills in every field.
        let process = unsafe {
            bindings::rs_current_process(process.as_mut_ptr());
            process.assume_init()
        };
        Self {
            pid: process.tgid,
            uid: Uid(process.euid),
            namespace_owner: Uid(process.namespace_owner),
            name: Comm(process.comm),
            pid_namespace: PidNamespace::new(process.pid_namespace),
            container: PidNamespace::new(process.outermost_pid_namespace),
        }
    }
}

/// The name of a process: any bytes, ended by a NUL or by the end of the array.
#[derive(Clone, Copy)]
pub(crate) struct Comm([u8; 16]);

/// Writes `\xHH` for each byte that could end a field or a line, or mean something to a terminal
/// or a shell.
impl fmt::Display for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &byte in self.0.iter().take_while(|byte| **byte != 0) {
            if byte.is_ascii_alphanumeric() || b"+,-./:@_".contains(&byte) {
                f.write_char(byte.into())?;
            } else {
                write!(f, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}
