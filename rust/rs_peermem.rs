// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPUDirect RDMA: lets RDMA NICs read and write NVIDIA GPU memory.
//!
//! Imports run one way, from [`backend`] through [`region`], [`gpu`], [`stats`] and [`runtime`] to
//! [`bindings`].
//!
//! `Documentation/architecture.md` describes each.

// Kernel code must not panic, so whatever could is forbidden.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::undocumented_unsafe_blocks,
    clippy::unreachable,
    clippy::unwrap_used,
    unsafe_op_in_unsafe_fn
)]

mod backend;
mod bindings;
mod gpu;
mod region;
mod runtime;
mod stats;

use runtime::{Errno, Level, ProcDir, ProcFile};
use stats::{Failures, Identity, Regions, Stats, Status};

runtime::module_entry!(RsPeermem);

/// The loaded module. Its fields are dropped in this order.
struct RsPeermem {
    _backend: backend::Registration,
    _reports: Reports,
}

impl RsPeermem {
    fn start() -> Result<Self, Errno> {
        let [peerdirect, persistent] = runtime::parameters();
        let settings = backend::Settings::new(bool_param(peerdirect)?, bool_param(persistent)?);
        let identity = Identity {
            version: env!("RS_PEERMEM_VERSION"),
            runtime: runtime::NAME,
            backend: backend::NAME,
            pins: settings.pins(),
            persistent_api_default: runtime::persistent_api_default(),
            max_region_bytes: gpu::max_pin_bytes(),
        };
        let stats = Stats::new().inspect_err(|_| refuse("out of memory"))?;
        let reports = publish(&stats, identity)
            .inspect_err(|_| refuse("could not create /proc/driver/rs_peermem"))?;
        // Last, as regions can arrive from here on, and a failed load could not wait for them.
        let backend = backend::Registration::new(stats, settings)
            .inspect_err(|_| refuse(backend::REFUSED))?;

        let suffix = settings.log_suffix();
        runtime::log(Level::Info, format_args!("{identity}{suffix}"));
        Ok(Self {
            _backend: backend,
            _reports: reports,
        })
    }
}

type Reports = (ProcFile<Status>, ProcFile<Regions>, ProcFile<Failures>);

fn publish(stats: &Stats, identity: Identity) -> Result<Reports, Errno> {
    let dir = ProcDir::new()?;
    Ok((
        ProcFile::new(&dir, c"status", Status(stats.clone(), identity))?,
        ProcFile::new(&dir, c"regions", Regions(stats.clone()))?,
        ProcFile::new(&dir, c"failures", Failures(stats.clone()))?,
    ))
}

fn bool_param((name, value): (&str, i32)) -> Result<bool, Errno> {
    if !matches!(value, 0 | 1) {
        refuse(format_args!("{name} is {value}; it must be 0 or 1"));
        return Err(Errno::EINVAL);
    }
    Ok(value == 1)
}

fn refuse(reason: impl core::fmt::Display) {
    runtime::log(Level::Error, format_args!("not loaded: {reason}"));
}
