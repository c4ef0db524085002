// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The runtime for any kernel: its C functions, and a copy of `core` inside the module.
//!
//! It imports no GPL-only symbol, and so can be loaded beside the proprietary GPU driver.

mod arc;
mod heap;
mod mutex;
mod printk;

pub(crate) use arc::Arc;
pub(crate) use heap::{Array, Box};
pub(crate) use mutex::{Mutex, MutexGuard};
pub(crate) use printk::log;

pub(crate) const NAME: &str = "freestanding";

/// Has the kernel call `$module::start` on loading, and drop the result on unloading.
/// `bindings/freestanding.c` has the other half.
macro_rules! module_entry {
    ($module:ident) => {
        static mut LOADED: Option<$module> = None;

        /// # Safety
        ///
        /// Only the module loader may call this.
        #[no_mangle]
        unsafe extern "C" fn rs_peermem_start() -> core::ffi::c_int {
            match $module::start() {
                Ok(module) => {
                    // SAFETY: The loader calls this once, and `rs_peermem_stop` only afterwards.
                    unsafe { LOADED = Some(module) };
                    0
                }
                Err(errno) => errno.status(),
            }
        }

        /// # Safety
        ///
        /// Only the module loader may call this.
        #[no_mangle]
        unsafe extern "C" fn rs_peermem_stop() {
            // SAFETY: The loader calls this once, after `rs_peermem_start` has returned.
            unsafe { LOADED = None };
        }

        /// The language requires one. Nothing in the module leads to it.
        #[panic_handler]
        fn panic(_info: &core::panic::PanicInfo<'_>) -> ! {
            loop {
                // SAFETY: `BUG()` has no precondition.
                unsafe { $crate::bindings::rs_bug() };
            }
        }
    };
}
pub(crate) use module_entry;
