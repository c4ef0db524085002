// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The buffers of a test, the routes by which they are registered, and the bytes in them.

use crate::cuda::{Buffer, Gpu};
use crate::outcome::Skip;
use crate::verbs::{Connection, Operation, Region, Remote};
use anyhow::{anyhow, bail, Context, Result};
use itertools::Itertools;
use rs_peermem_host::route::Route;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

/// Transfers are repeated for this long, to measure them.
const MEASURING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub enum Registration {
    /// Between nodes this tests the fabric alone. It is also all that some GPUs have.
    #[serde(rename = "host-memory")]
    Host,
    #[serde(rename = "peer-memory")]
    PeerMemory,
    #[serde(rename = "dma-buf-cuda")]
    Cuda,
    #[serde(rename = "dma-buf-module")]
    Module,
}

impl Registration {
    pub const ALL: [Self; 4] = [Self::Host, Self::PeerMemory, Self::Cuda, Self::Module];

    pub fn route(self) -> Route {
        match self {
            Self::Host => Route::HostMemory,
            Self::PeerMemory => Route::PeerMemory,
            Self::Cuda | Self::Module => Route::DmaBuf,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host-memory",
            Self::PeerMemory => "peer-memory",
            Self::Cuda => "dma-buf-cuda",
            Self::Module => "dma-buf-module",
        }
    }

    /// How much of a buffer of `len` bytes counts against `RLIMIT_MEMLOCK`.
    pub fn locks(self, len: usize) -> usize {
        if self == Self::Cuda {
            0
        } else {
            len
        }
    }

    /// Fails with [`Skip`] unless this host has the route.
    pub fn check(self, gpu: &Gpu<'_>, connection: &Connection<'_>, has_client: bool) -> Result<()> {
        bail!(Skip::new(match self {
            Self::Host => return Ok(()),
            _ if !gpu.has_gpudirect => "CUDA says that this GPU has no GPUDirect RDMA",
            Self::PeerMemory if !has_client => "no peer-memory client is loaded",
            Self::Cuda if !gpu.exports_dma_bufs => "CUDA exports no dma-buf of this GPU",
            Self::Module if !Path::new(rs_peermem_uapi::DEVICE).exists() =>
                "rs_peermem's dma-buf backend is not loaded",
            Self::Cuda | Self::Module if !connection.imports_dma_bufs() =>
                "the NIC imports no dma-buf",
            _ => return Ok(()),
        }))
    }
}

pub enum Memory<'a> {
    /// Cells, because the NIC writes to them.
    Host(Vec<Cell<u8>>),
    /// Of CUDA's: on the GPU, or else in host memory.
    Gpu(&'a Buffer<'a>, Registration),
}

impl<'a> Memory<'a> {
    /// The GPU's buffer for `route`. Without one in host memory, any host memory will do.
    pub fn of(gpu: &'a Gpu<'a>, route: Registration, len: usize) -> Self {
        match (route, &gpu.host_memory) {
            (Registration::Host, Some(buffer)) => Self::Gpu(buffer, route),
            (Registration::Host, None) => Self::host(len),
            _ => Self::Gpu(&gpu.device_memory, route),
        }
    }

    pub fn host(len: usize) -> Self {
        Self::Host(vec![Cell::new(0); len])
    }

    /// Returns the region, and how many microseconds its registration took.
    pub fn register<'r>(
        &'r self,
        connection: &'r Connection<'r>,
        range: Range<usize>,
    ) -> Result<(Region<'r>, u64)> {
        let start = Instant::now();
        let region = match self {
            Self::Host(cells) => {
                let cells = &cells[range];
                // SAFETY: The region borrows the cells, whose bytes may change at any time.
                let region = unsafe { connection.register(cells.as_ptr() as u64, cells.len()) };
                region.context("even host memory cannot be registered; see rs-peermem doctor")?
            }
            Self::Gpu(gpu, route) => register_gpu(gpu, *route, connection, range)
                .context("cannot register GPU memory; see rs-peermem status and doctor")?,
        };
        Ok((region, start.elapsed().as_micros() as u64))
    }

    /// Overwrites the start.
    pub fn fill(&self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Host(cells) => cells
                .iter()
                .zip(bytes)
                .for_each(|(cell, byte)| cell.set(*byte)),
            Self::Gpu(gpu, _) => gpu.write(bytes)?,
        }
        Ok(())
    }

    /// Checks the start. A GPU is read through CUDA, since wrong addresses agree with themselves.
    pub fn expect(&self, expected: &[u8]) -> Result<()> {
        let found = match self {
            Self::Host(cells) => cells.iter().take(expected.len()).map(Cell::get).collect(),
            Self::Gpu(gpu, _) => gpu.read(expected.len())?,
        };
        let mut wrong = found.iter().zip(expected).positions(|(a, b)| a != b);
        if let Some(first) = wrong.next() {
            let (count, all) = (wrong.count() + 1, found.len());
            bail!("{count} of {all} bytes are wrong, from offset {first}");
        }
        Ok(())
    }
}

fn register_gpu<'r>(
    gpu: &Buffer<'_>,
    route: Registration,
    connection: &'r Connection<'r>,
    range: Range<usize>,
) -> Result<Region<'r>> {
    let address = gpu.address + range.start as u64;
    let dma_buf = match route {
        Registration::Cuda => gpu.export()?,
        Registration::Module => rs_peermem_uapi::export(gpu.address, gpu.size as u64)
            .map_err(|reason| anyhow!(reason))?,
        // SAFETY: This is CUDA's memory, to which no Rust reference points.
        _ => return unsafe { connection.register(address, range.len()) },
    };
    let offset = range.start as u64;
    connection.register_dma_buf(dma_buf.as_raw_fd(), offset, address, range.len())
}

/// Repeats a transfer, and returns its rate in bytes a second.
pub fn measure(
    connection: &Connection<'_>,
    operation: Operation,
    local: &Region<'_>,
    remote: Remote,
    size: u32,
) -> Result<u64> {
    let (start, mut moved) = (Instant::now(), 0);
    while moved == 0 || start.elapsed() < MEASURING {
        connection.transfer(operation, local, remote, size)?;
        moved += u64::from(size);
    }
    Ok((moved as f64 / start.elapsed().as_secs_f64()) as u64)
}

/// A seed whose bytes no earlier transfer can have left behind.
pub fn new_seed() -> u64 {
    RandomState::new().hash_one(())
}

/// The same bytes on every host, for one seed.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let word = |index: u64| {
        (seed ^ index)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
    };
    (0..)
        .flat_map(|index| word(index).to_le_bytes())
        .take(len)
        .collect()
}
