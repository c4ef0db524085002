// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's log levels.

pub(crate) enum Level {
    Error,
    Warning,
    Info,
}
