// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The module's own Rust code, compiled for the host over doubles of its C files.

// Some of what the module offers has callers only in the kernel.
#![allow(dead_code, unused_imports, unused_macros)]

include!("module.rs");

#[path = "../../rust/backend/dma_buf/split.rs"]
mod split;

mod doubles;
mod iommu;
mod limits;
mod misuse;
mod pieces;
mod pins;
mod ranges;
mod records;
mod segments;
mod sharing;
mod support;

use std::{sync, thread};
