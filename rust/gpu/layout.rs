// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kinds of pin, and what the GPU driver's tables must say before they are trusted.

/// The size of a GPU page, and the unit of pinning.
pub(crate) const PAGE_SIZE: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PinKind {
    /// Lasts until it is put, which any task may do.
    Persistent,
    /// Ends when its memory is freed, unless the process that made it puts it first.
    Callback,
}

impl PinKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Persistent => "persistent",
            Self::Callback => "callback",
        }
    }
}

/// What is wrong with a table, and the value that was found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Error {
    Version(u32),
    PageSize(u32),
    PageCount(u32),
}

/// Accepts the major version that this was built against, with the same minor one or a later.
///
/// The version is a table's first word, and nothing after it may be read until it has passed.
pub(crate) fn check_version(found: u32, built_against: u32) -> Result<(), Error> {
    let compatible = found >> 16 == built_against >> 16 && found >= built_against;
    compatible.then_some(()).ok_or(Error::Version(found))
}

/// Accepts a table with `expected` pages of [`PAGE_SIZE`].
pub(super) fn check_pages(size_code: u32, count: u32, expected: u64) -> Result<(), Error> {
    if size_code != crate::bindings::NVIDIA_P2P_PAGE_SIZE_64KB {
        return Err(Error::PageSize(size_code));
    }
    if u64::from(count) != expected {
        return Err(Error::PageCount(count));
    }
    Ok(())
}
