// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A keyed hash, for values that users may compare but not learn.

use crate::bindings;

pub(crate) struct Secret([u64; 2]);

impl Secret {
    pub(crate) fn new() -> Self {
        // SAFETY: The function has no precondition.
        Self([(); 2].map(|()| unsafe { bindings::rs_random() }))
    }

    pub(crate) fn hash(&self, value: u64) -> u64 {
        // SAFETY: The key has two elements.
        unsafe { bindings::rs_siphash(value, self.0.as_ptr()) }
    }
}
