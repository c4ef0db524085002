// SPDX-License-Identifier: GPL-2.0 OR MIT

//! This module as the kernel sees it: its reference count and its parameters.

use crate::bindings;
use core::mem;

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

    /// Keeps the count raised until [`ModuleRef::reclaim`].
    pub(crate) fn leak(self) {
        mem::forget(self);
    }

    /// # Safety
    ///
    /// Each call must match an earlier one to [`ModuleRef::leak`].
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

/// A parameter's value, unchecked. `bindings/parameters.c` declares them.
pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) value: i32,
}

impl Parameter {
    pub(crate) fn peerdirect_support() -> Self {
        Self {
            name: "peerdirect_support",
            // SAFETY: It is read-only in sysfs, so nothing writes it once the module runs.
            value: unsafe { bindings::rs_peerdirect_support },
        }
    }

    pub(crate) fn persistent_api_support() -> Self {
        Self {
            name: "persistent_api_support",
            // SAFETY: It is read-only in sysfs, so nothing writes it once the module runs.
            value: unsafe { bindings::rs_persistent_api_support },
        }
    }
}
