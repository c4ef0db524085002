// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Looks at a host, and chooses how rs_peermem is built for it.
//!
//! [`Survey`] finds the kernel, the GPU driver and the peer-memory core, and only reads files.
//! [`configure`] then probes them by compiling, and lays out a directory for Kbuild. Whatever
//! stops either is a [`Refusal`].

#![forbid(unsafe_code)]

mod configure;
mod gpu_driver;
mod host;
mod imports;
mod kernel;
mod module_file;
mod options;
mod peer_core;
mod probe;
mod refusal;
mod route;
mod stage;
mod survey;
mod symvers;
mod toolchain;

pub use configure::configure;
pub use gpu_driver::GpuDriver;
pub use host::Host;
pub use imports::check_imports;
pub use kernel::Kernel;
pub use module_file::ModuleFile;
pub use options::{Backend, Options, Runtime};
pub use peer_core::PeerCore;
pub use refusal::Refusal;
pub use route::Route;
pub use survey::Survey;
pub use symvers::Export;
