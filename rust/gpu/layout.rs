// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kinds of pin, and what the GPU driver's tables must say before they are trusted.

/// A whole word, as the padding after a byte would be copied piecemeal with each pin.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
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
    let compatible = (built_against..=built_against | 0xffff).contains(&found);
    compatible.then_some(()).ok_or(Error::Version(found))
}

/// Takes the code for the page size and the number of pages: as found, and as they should be.
pub(super) fn check_pages(found: (u32, u32), expected: (u32, u64)) -> Result<(), Error> {
    match found {
        (size_code, _) if size_code != expected.0 => Err(Error::PageSize(size_code)),
        (_, count) if u64::from(count) != expected.1 => Err(Error::PageCount(count)),
        _ => Ok(()),
    }
}
