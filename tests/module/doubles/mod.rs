// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions of `rust/bindings/bindings.h`, in place of the module's C files. Each test's
//! thread has its own kernel, GPU driver and core. A misuse panics, which here ends the process.

// These stand for C, and have its contracts.
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]
#![allow(non_upper_case_globals)]

pub mod core;
pub mod gpu;
pub mod kernel;
pub mod pci;
