// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lines for the kernel log.

use crate::bindings;
use crate::runtime::level::Level;
use core::fmt::{self, Write};

/// Enough for the longest explanation, with a name that is all escapes.
const LINE_BYTES: usize = 448;

/// A C string on the stack. What does not fit is cut off.
///
/// # Invariants
///
/// The last of `bytes` is NUL.
struct Line {
    bytes: [u8; LINE_BYTES],
    len: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let [usable @ .., _nul] = &mut self.bytes;
        for (place, byte) in usable.iter_mut().skip(self.len).zip(text.bytes()) {
            *place = byte;
        }
        self.len = self.len.saturating_add(text.len());
        Ok(())
    }
}

/// Never inlined, which keeps the buffer out of its callers' stack frames.
#[inline(never)]
pub(crate) fn log(level: Level, arguments: fmt::Arguments<'_>) {
    let mut line = Line {
        bytes: [0; LINE_BYTES],
        len: 0,
    };
    let _ = line.write_fmt(arguments);
    let print = match level {
        Level::Error => bindings::rs_pr_err,
        Level::Warning => bindings::rs_pr_warn,
        Level::Info => bindings::rs_pr_info,
    };
    // SAFETY: By its invariant, the line is a C string.
    unsafe { print(line.bytes.as_ptr().cast()) };
}
