// SPDX-License-Identifier: GPL-2.0 OR MIT

//! References to this module.

use crate::bindings;

/// Keeps the module from being unloaded.
///
/// # Invariants
///
/// Each value owns one count of the module's references.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    /// Fails if unloading has begun.
    pub(crate) fn get() -> Option<Self> {
        // SAFETY: The module exists, as this is its code.
        unsafe { bindings::rs_try_module_get() }.then(|| Self(()))
    }

    /// # Safety
    ///
    /// Each call must match an earlier `mem::forget` of a `ModuleRef`.
    pub(crate) unsafe fn reclaim() -> Self {
        Self(())
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, there is a count to give back.
        unsafe { bindings::rs_module_put() };
    }
}
