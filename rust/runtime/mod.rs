// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the module needs of the kernel, as safe Rust.
//!
//! Allocation, locks, logging and the module's entry points come from one of two runtimes: the
//! Rust-for-Linux `kernel` crate, or the kernel's C functions alone. Each provides `Box`, `Array`,
//! `Arc`, `Mutex`, `log`, `module_entry!` and its own `NAME`. Every allocation can fail, and may
//! sleep. All but `Array::uncharged` are charged to the current task's cgroup. The other files here
//! serve both runtimes.

#[cfg_attr(rs_runtime = "kernel-crate", path = "kernel_crate.rs")]
#[cfg_attr(rs_runtime = "freestanding", path = "freestanding/mod.rs")]
mod chosen;

pub(crate) mod dma;
mod errno;
mod id_table;
#[cfg(rs_backend = "peer_memory")]
mod invalidation;
mod level;
mod list;
mod lock_class;
#[cfg(rs_backend = "dma_buf")]
pub(crate) mod memlock;
#[cfg(any(rs_tegra, rs_backend = "dma_buf"))]
pub(crate) mod mm;
#[cfg(rs_backend = "peer_memory")]
pub(crate) mod module_ref;
mod parameter;
mod pci;
pub(crate) mod peer_route;
mod process;
mod procfs;
mod scatterlist;
mod secret;
pub(crate) mod task;
mod time;

pub(crate) use chosen::{log, module_entry, Arc, Array, Box, Mutex, MutexGuard, NAME};
pub(crate) use errno::Errno;
pub(crate) use id_table::IdTable;
#[cfg(rs_backend = "peer_memory")]
pub(crate) use invalidation::{Invalidations, Invalidator};
pub(crate) use level::Level;
pub(crate) use list::List;
pub(crate) use lock_class::LockClass;
pub(crate) use parameter::{parameters, persistent_api_default};
pub(crate) use pci::{PciAddress, PciDevice};
pub(crate) use process::{PidNamespace, Process, Uid};
pub(crate) use procfs::{ProcDir, ProcFile, Reader, Records};
pub(crate) use scatterlist::{Scatterlist, Segment};
pub(crate) use secret::Secret;
pub(crate) use time::unix_time;
