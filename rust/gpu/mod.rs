// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPU driver's nv-p2p interface. Each of the driver's objects has one owner, which releases it
//! in `Drop`. What a device does with its addresses is beyond these types.
//!
//! A pin keeps GPU pages in place and visible in BAR1, and the [`Pinner`] makes all of them. A
//! mapping gives one PCI device their DMA addresses. A [`PersistentPin`] lasts until it is dropped,
//! and may be of several pieces. A `CallbackPin` also ends when the program frees the memory, and
//! only the peer-memory backend has those.

mod bar1;
#[cfg(rs_backend = "peer_memory")]
pub(crate) mod callback;
mod driver_mapping;
mod mapping;
#[cfg_attr(not(rs_tegra), path = "discrete.rs")]
#[cfg_attr(rs_tegra, path = "tegra.rs")]
mod nv_p2p;
mod own_mapping;
mod page_table;
mod persistent;
mod pieces;
mod pinner;
mod put_lock;
mod range;
mod segment;
mod sharing;
mod table_checks;

pub(crate) use mapping::Mapping;
pub(crate) use nv_p2p::{max_pin_bytes, page_size};
#[cfg(rs_backend = "peer_memory")]
pub(crate) use own_mapping::OwnMapping;
pub(crate) use persistent::PersistentPin;
pub(crate) use pinner::Pinner;
pub(crate) use range::PageRange;
pub(crate) use segment::Segments;
