// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A GPU driver with one allocation. Each test's thread has its own.

#[path = "../../../rust/gpu/layout.rs"]
mod layout;

pub(crate) use layout::{Error, PAGE_SIZE};

use crate::runtime::{Errno, PciDevice};
use std::cell::RefCell;
use std::ops::Range;

#[derive(Default)]
pub struct Driver {
    pub allocation: Range<u64>,
    /// What the next mapping returns.
    pub dma_addresses: Vec<u64>,
    pub pins: Vec<Range<u64>>,
}

thread_local! {
    pub static DRIVER: RefCell<Driver> = RefCell::default();
}

pub struct Pin {
    range: Range<u64>,
    mapping: Option<Vec<u64>>,
}

impl Pin {
    pub(crate) fn new(start: u64, len: u64) -> Result<Self, Error> {
        assert!(
            len > 0 && (start | len) % PAGE_SIZE == 0,
            "a pin of {len:#x} at {start:#x}"
        );
        let range = start..start.checked_add(len).expect("no overflow");
        DRIVER.with_borrow_mut(|driver| {
            if range.start < driver.allocation.start || range.end > driver.allocation.end {
                return Err(Error::Driver(Errno::EINVAL));
            }
            driver.pins.push(range.clone());
            Ok(Self {
                range,
                mapping: None,
            })
        })
    }

    pub fn is_mapped(&self) -> bool {
        self.mapping.is_some()
    }

    pub(crate) fn map(&mut self, _device: PciDevice) -> Result<&[u64], Error> {
        Ok(self
            .mapping
            .insert(DRIVER.with_borrow(|driver| driver.dma_addresses.clone())))
    }

    pub(crate) fn unmap(&mut self) -> Result<(), Errno> {
        self.mapping = None;
        Ok(())
    }

    pub(crate) fn unpin(self) -> Result<(), Errno> {
        Ok(())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        DRIVER.with_borrow_mut(|driver| {
            let index = driver.pins.iter().position(|pin| *pin == self.range);
            driver.pins.swap_remove(index.expect("a live pin"));
        });
    }
}

#[test]
fn a_table_needs_the_same_major_version_and_no_lesser_minor() {
    for (found, accepted) in [
        (0x2_0003, true),
        (0x2_ffff, true),
        (0x2_0002, false),
        (0x3_0003, false),
        (0x1_0003, false),
    ] {
        assert_eq!(
            layout::check_version(found, 0x2_0003).is_ok(),
            accepted,
            "{found:#x}"
        );
    }
}
