// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chooses how rs_peermem is built for a host.
//!
//! [`configure`] takes the kernel, the GPU driver and the peer-memory core that a survey has found.
//! It probes them by compiling, and lays out a directory for Kbuild.

#![forbid(unsafe_code)]

mod configure;
mod freestanding;
mod prebuilt;
mod probe;
mod stage;
mod toolchain;

pub use configure::configure;
pub use freestanding::check_toolchain;
pub use prebuilt::prebuild;
