// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Limits callback pins, by default, to GPUs that have no persistent ones.
//!
//! The core offers the callback client every range that the persistent client declined. That
//! includes a range that was not GPU memory then and is now, because another thread has mapped
//! some. A callback pin of it would open the driver's use after free in
//! `nvidia_p2p_dma_map_pages` to any process, on any GPU.

use crate::runtime::task::thread_id;
use crate::runtime::{Errno, LockClass, Mutex};
use crate::stats::Span;

/// The persistent client's latest request and its thread, if the driver refused it as unsupported.
pub(super) struct Fallback(Mutex<Option<(i32, Span)>>);

impl Fallback {
    pub(super) fn new() -> Result<Self, Errno> {
        Mutex::new(None, LockClass::Fallback).map(Self)
    }

    /// Lets the current task's next `acquire` make a callback pin of `span`.
    pub(super) fn allow(&self, span: Span) {
        *self.0.lock() = Some((thread_id(), span));
    }

    /// Returns whether a callback pin of `span` was allowed, and ends any permission.
    pub(super) fn take(&self, span: Span) -> bool {
        self.0.lock().take() == Some((thread_id(), span))
    }
}
