// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An exporter of dma-bufs, for kernels that have no peer-memory core.
//!
//! A program trades a range of its GPU memory for a dma-buf at `/dev/rs_peermem`, and hands that
//! to the NIC's driver. The kernel then calls these, and any number of importers may overlap:
//!
//! ```text
//! ioctl -> attach -> map -> (the NIC works) -> unmap -> detach -> release
//! ```

mod abi;
#[forbid(unsafe_code)]
mod charge;
#[forbid(unsafe_code)]
mod device;
#[forbid(unsafe_code)]
mod export;
#[forbid(unsafe_code)]
mod settings;
#[forbid(unsafe_code)]
mod split;

pub(crate) use device::Registration;
pub(crate) use settings::Settings;

pub(crate) const NAME: &str = "dma-buf";

/// What to say when [`Registration::new`] fails.
pub(crate) const REFUSED: &str = "out of memory, or could not create /dev/rs_peermem";
