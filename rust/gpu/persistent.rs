// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Persistent pins.

use super::mapping::Mapping;
use super::page_table::PageTable;
use super::pieces::Pieces;
use super::range::PageRange;
use super::sharing::Offer;
use crate::runtime::{Arc, PciDevice};
use crate::stats::{Failure, Gpu, Location};

/// Memory that its process had at these addresses when the pin was made. A page table is put when
/// the last pin and the last mapping that use it are gone.
pub(crate) struct PersistentPin(pub(super) Tables);

pub(super) enum Tables {
    /// Other pins may share the table.
    One {
        _offer: Option<Offer>,
        table: Arc<PageTable>,
    },
    /// Never shared: a program may replace a piece in the middle, which no probe of the ends shows.
    Pieces(PageRange, Arc<Pieces>),
}

impl PersistentPin {
    pub(crate) fn location(&self) -> Location {
        match &self.0 {
            Tables::One { table, .. } => table.location,
            Tables::Pieces(_, pieces) => {
                let locations = pieces.iter().map(|table| table.location);
                let join = |first: Location, next: Location| match first.gpu == next.gpu {
                    true => first,
                    false => Location {
                        gpu: Gpu::Several,
                        ..first
                    },
                };
                locations.reduce(join).unwrap_or_default()
            }
        }
    }

    pub(crate) fn map(&self, device: &PciDevice) -> Result<Mapping, Failure> {
        match &self.0 {
            Tables::One { table, .. } => Mapping::new(table, device),
            Tables::Pieces(pages, pieces) => {
                Mapping::of_pieces(pieces, pages.zero_for_each_page()?, device)
            }
        }
    }
}
