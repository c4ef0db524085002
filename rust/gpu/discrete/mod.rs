// SPDX-License-Identifier: GPL-2.0 OR MIT

//! nv-p2p as `nvidia.ko` has it.

mod callback;
mod mapping;
#[cfg_attr(not(rs_persistent_pins), path = "no_persistent.rs")]
mod persistent;
mod pin;

pub(crate) use callback::wait_for_callbacks;
pub(crate) use mapping::DmaMapping;
pub(crate) use persistent::PIN_KINDS;
pub(crate) use pin::Pin;

/// The size of a GPU page, and the unit of pinning.
pub(crate) const PAGE_SIZE: u64 = 64 << 10;
const PAGE_SIZE_CODE: u32 = crate::bindings::NVIDIA_P2P_PAGE_SIZE_64KB;

/// No GPU has as much memory, and the driver allocates in proportion to the length before it looks
/// at the address.
pub(crate) const MAX_PIN_BYTES: u64 = 2 << 40;
