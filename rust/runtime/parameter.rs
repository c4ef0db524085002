// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The module's parameters, which `bindings/module.c` declares.

use crate::bindings;

/// The name and the unchecked value of each.
pub(crate) fn parameters() -> [(&'static str, i32); 2] {
    // SAFETY: Both are read-only in sysfs, so only the module loader writes them.
    unsafe {
        [
            ("peerdirect_support", bindings::rs_peerdirect_support),
            (
                "persistent_api_support",
                bindings::rs_persistent_api_support,
            ),
        ]
    }
}

/// The value of `persistent_api_support` when the user gives none.
pub(crate) fn persistent_api_default() -> i32 {
    // SAFETY: The static is `const` in C.
    unsafe { bindings::rs_persistent_api_default }
}
