// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why a pin or a mapping could not be made.

use crate::runtime::Errno;

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code)] // The last two arise only with callback pins.
pub(crate) enum Error {
    EmptyRange,
    RangeOverflows,
    RangeTooLong,
    /// The nv-p2p call failed.
    Driver(Errno),
    /// The driver's table has this version, page-size code or entry count, which is wrong.
    Version(u32),
    PageSize(u32),
    PageCount(u32),
    /// An allocation of this module's failed.
    NoMemory,
    /// The pin has that mapping already, or has been put.
    WrongState,
    /// The program has freed the memory.
    Revoked,
    /// The module is being unloaded.
    Unloading,
}
