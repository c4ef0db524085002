// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The module's own `region/`, compiled for the host over doubles of `gpu/` and `runtime/`.

// Some of what the module offers has callers only in the kernel.
#![allow(dead_code, unused_imports)]

#[path = "../../rust/region/mod.rs"]
mod region;

#[path = "doubles/bindings.rs"]
mod bindings;
#[path = "doubles/gpu.rs"]
mod gpu;
#[path = "doubles/runtime.rs"]
mod runtime;

mod ledger;
mod ranges;
mod segments;
mod support;

use std::{sync::Mutex, thread};
