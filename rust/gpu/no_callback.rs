// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a build with no callback pins makes a persistent pin. Other builds ask the `CallbackTable`.

use super::error::Error;
use super::observer::Observer;
use super::persistent::PersistentPin;
use super::range::PageRange;

impl<O: Observer> PersistentPin<O> {
    /// Pins memory of the current process.
    pub(crate) fn new(pages: PageRange, observer: O) -> Result<Self, Error> {
        // SAFETY: This build has no callback pins, and so no puts of them.
        unsafe { Self::get(pages, observer) }
    }
}
