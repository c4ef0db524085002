// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the GPU driver's tables must say before they are trusted.

use crate::bindings::{self, nvidia_p2p_dma_mapping, nvidia_p2p_page_table};
use crate::stats::{Cause, Failure};

/// Checks that a pin's table has a known layout, and `pages` pages of the expected size.
///
/// # Safety
///
/// `table` must be live.
pub(super) unsafe fn page_table(
    table: *const nvidia_p2p_page_table,
    pages: u64,
) -> Result<(), Failure> {
    // SAFETY: The table is live. Every version begins with that field, and the others are read only
    // if the version promises them. The static is `const` in C.
    unsafe {
        let expected = bindings::rs_p2p_expected_table_version;
        version(bindings::rs_p2p_table_version(table), expected)?;
        let size_code = bindings::rs_p2p_table_page_size(table);
        shape(size_code, bindings::rs_p2p_table_entries(table), pages)
    }
}

/// Checks that a mapping has a known layout, and returns its number of entries.
///
/// # Safety
///
/// `mapping` must be live.
pub(super) unsafe fn mapping(mapping: *const nvidia_p2p_dma_mapping) -> Result<u32, Failure> {
    // SAFETY: The mapping is live. Every version begins with that field, and the count is read only
    // if the version promises it. The static is `const` in C.
    unsafe {
        let expected = bindings::rs_p2p_expected_mapping_version;
        version(bindings::rs_p2p_mapping_version(mapping), expected)?;
        Ok(bindings::rs_p2p_mapping_entries(mapping))
    }
}

/// Whether the driver's map refuses some chipsets. That came in driver 580, with this version.
#[cfg(rs_backend = "peer_memory")]
pub(super) fn driver_checks_chipset() -> bool {
    // SAFETY: The static is `const` in C.
    unsafe { bindings::rs_p2p_expected_table_version >= 0x2_0000 }
}

pub(super) fn shape(size_code: u32, entries: u32, pages: u64) -> Result<(), Failure> {
    // SAFETY: The static is `const` in C.
    if size_code != unsafe { bindings::rs_p2p_expected_page_size } {
        return Err(Failure::with_value(Cause::PageSize, size_code));
    }
    if u64::from(entries) != pages {
        return Err(Failure::with_value(Cause::PageCount, entries));
    }
    Ok(())
}

/// Accepts the major version of the driver's header, with the same minor version or a later one.
fn version(found: u32, expected: u32) -> Result<(), Failure> {
    match (expected..=expected | 0xffff).contains(&found) {
        true => Ok(()),
        false => Err(Failure::with_value(Cause::TableVersion, found)),
    }
}
