// SPDX-License-Identifier: GPL-2.0 OR MIT

//! In place of `persistent.rs`, for driver 470, which has only callback pins.

use crate::gpu::{PinKind, Table};
use crate::runtime::Errno;

pub(crate) const PIN_KINDS: &[PinKind] = &[PinKind::Callback];

pub(super) fn get(_start: u64, _len: u64) -> Result<Table, Errno> {
    Err(Errno::EOPNOTSUPP)
}

/// # Safety
///
/// `_table` must be a persistent pin, of which there are none.
pub(super) unsafe fn put(_start: u64, _table: Table) -> Result<(), Errno> {
    Err(Errno::EOPNOTSUPP)
}
