// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The conditions, findings and unread facts behind each row of the table of needs.

mod advice;
pub mod client;
pub mod devices;
mod drivers;
mod iommu;
pub mod libraries;
pub mod limits;
pub mod links;
pub mod ofed;
pub mod pcie;
pub mod platform;
pub mod ports;
pub mod readiness;
pub mod roce;
pub mod software;

use crate::routes::{Route, Routes};
use crate::topology::Topology;

/// Whether it holds, if that is known, and what to say if it does not.
pub type Condition = (Option<bool>, &'static str);

/// Whether a kind of fact could not be read, and its name.
pub type Unread = (bool, &'static str);

/// What a check goes by.
pub struct Context<'a> {
    pub topology: &'a Topology<'a>,
    pub routes: &'a Routes,
    pub required: &'a [Route],
}
