// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The runtime for any kernel: its C functions, and a copy of `core` inside the module.
//!
//! It imports no GPL-only symbol, and so can be loaded beside the proprietary GPU driver.

mod heap;
mod printk;
mod shared;

pub(crate) use heap::{Array, Box};
pub(crate) use printk::log;
pub(crate) use shared::Shared;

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
                    // SAFETY: Only this and the function below use it, each once, in turn.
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
            // SAFETY: Only this and the function above use it, each once, in turn.
            unsafe { LOADED = None };
        }
    };
}
pub(crate) use module_entry;

/// The language demands one. Nothing in the module is meant to reach it.
#[panic_handler]
fn panic(_info: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        // SAFETY: `BUG()` has no precondition.
        unsafe { crate::bindings::rs_bug() };
    }
}
