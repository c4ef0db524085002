// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Persistent pins.

use super::mapping::Mapping;
use super::page_table::PageTable;
use super::sharing::Offer;
use crate::runtime::{Arc, PciDevice};
use crate::stats::Failure;

/// Memory that its process had at these addresses when the pin was made. Other pins may share the
/// page table, which is put when the last of them and the last of their mappings are gone.
pub(crate) struct PersistentPin {
    _offer: Option<Offer>,
    table: Arc<PageTable>,
}

impl PersistentPin {
    pub(super) fn new(table: Arc<PageTable>, offer: Option<Offer>) -> Self {
        Self {
            _offer: offer,
            table,
        }
    }

    pub(crate) fn map(&self, device: &PciDevice) -> Result<Mapping, Failure> {
        Mapping::new(&self.table, device)
    }
}
