// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the module needs of the kernel, as safe Rust.
//!
//! Allocation, locks, logging and the module's entry points come from one of two runtimes: the
//! Rust-for-Linux `kernel` crate, or the kernel's C functions alone. Each provides:
//!
//! - `Box<T>`, one value on the heap;
//! - `Array<T>`, a slice on the heap;
//! - `Shared<T>`, a counted reference to a value behind a mutex;
//! - `module_entry!`, `log`, and its own `NAME`.
//!
//! Every allocation can fail, and may sleep. The other files here serve both runtimes.

#[cfg_attr(rs_runtime = "kernel-crate", path = "kernel_crate.rs")]
#[cfg_attr(rs_runtime = "freestanding", path = "freestanding/mod.rs")]
mod chosen;

mod errno;
mod lock;
#[cfg(any(rs_tegra, rs_backend = "dma_buf"))]
mod mm;
mod module;
mod name;
mod pci;
mod process;
mod procfs;
mod scatterlist;
mod time;

pub(crate) use chosen::{log, module_entry, Array, Box, Shared, NAME};
pub(crate) use errno::Errno;
pub(crate) use lock::Lock;
#[cfg(any(rs_tegra, rs_backend = "dma_buf"))]
pub(crate) use mm::Mm;
pub(crate) use module::{ModuleRef, Parameter};
pub(crate) use name::{Name, PciAddress};
pub(crate) use pci::PciDevice;
pub(crate) use process::{Process, Task, Uid};
pub(crate) use procfs::{ProcDir, ProcFile, Records};
pub(crate) use scatterlist::Scatterlist;
#[cfg(rs_backend = "dma_buf")]
pub(crate) use scatterlist::SgTable;
pub(crate) use time::{back_off, unix_time};

/// How much a line in the kernel log matters.
pub(crate) enum Level {
    Error,
    Warning,
    Info,
}
