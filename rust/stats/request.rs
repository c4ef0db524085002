// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a program asked for.

use crate::runtime::Process;

/// A range of bytes, as the program gave it. Nothing about it has been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub(crate) start: u64,
    pub(crate) len: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) process: Process,
    pub(super) span: Span,
}
