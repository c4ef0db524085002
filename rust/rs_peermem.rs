// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPUDirect RDMA: lets RDMA NICs read and write NVIDIA GPU memory.
//!
//! Imports run one way, from [`backend`] through [`region`] to [`gpu`] and [`runtime`].
//! `Documentation/architecture.md` gives the tour.

// Nothing here may panic, so neither may anything that could.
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
// Only the peer-memory backend has callback pins. Its builds are those that find dead code.
#![cfg_attr(rs_backend = "dma_buf", allow(dead_code, unused_imports))]

mod backend;
mod bindings;
mod gpu;
mod region;
mod runtime;

use region::{Failures, Identity, Ledger, Regions, Status};
use runtime::{Errno, Level, Parameter, ProcDir, ProcFile};

const VERSION: &str = env!("RS_PEERMEM_VERSION");

runtime::module_entry!(RsPeermem);

/// The loaded module. Its fields stop in this order.
struct RsPeermem {
    _backend: backend::Registration,
    _reports: Reports,
}

impl RsPeermem {
    fn start() -> Result<Self, Errno> {
        let settings = backend::Settings::new(
            switch(Parameter::peerdirect_support())?,
            switch(Parameter::persistent_api_support())?,
        );
        let identity = Identity {
            version: VERSION,
            runtime: runtime::NAME,
            backend: backend::NAME,
            pins: settings.pins(),
        };
        let ledger = Ledger::new().inspect_err(|_| refuse("out of memory"))?;
        let reports = publish(&ledger, identity)
            .inspect_err(|_| refuse("could not create /proc/driver/rs_peermem"))?;
        // Last, as regions can arrive from here on, and a failed load could not wait for them.
        let backend = backend::Registration::new(ledger, settings)
            .inspect_err(|_| refuse(backend::REFUSED))?;

        runtime::log(Level::Info, format_args!("{identity}{}", settings.remark()));
        Ok(Self {
            _backend: backend,
            _reports: reports,
        })
    }
}

type Reports = (ProcFile<Status>, ProcFile<Regions>, ProcFile<Failures>);

fn publish(ledger: &Ledger, identity: Identity) -> Result<Reports, Errno> {
    let dir = ProcDir::new(c"driver/rs_peermem")?;
    Ok((
        ProcFile::new(&dir, c"status", Status(ledger.clone(), identity))?,
        ProcFile::new(&dir, c"regions", Regions(ledger.clone()))?,
        ProcFile::new(&dir, c"failures", Failures(ledger.clone()))?,
    ))
}

fn switch(Parameter { name, value }: Parameter) -> Result<bool, Errno> {
    if !matches!(value, 0 | 1) {
        refuse(format_args!("{name} is {value}; it must be 0 or 1"));
        return Err(Errno::EINVAL);
    }
    Ok(value == 1)
}

fn refuse(reason: impl core::fmt::Display) {
    runtime::log(Level::Error, format_args!("not loaded: {reason}"));
}
