// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Short names that came from outside, and are safe to print.

use core::fmt::{self, Write};

/// The name of a process or a device: any bytes, ended by a NUL or by the end of the array.
#[derive(Clone, Copy)]
pub(crate) struct Name([u8; 16]);

impl Name {
    /// Keeps as much of `bytes` as fits.
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self(core::array::from_fn(|index| {
            bytes.get(index).copied().unwrap_or(0)
        }))
    }
}

/// Writes `\xHH` for each byte that could end a field or a line, or mean something to a terminal
/// or a shell.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &byte in self.0.iter().take_while(|byte| **byte != 0) {
            if byte.is_ascii_alphanumeric() || b"+,-./:@_".contains(&byte) {
                f.write_char(byte.into())?;
            } else {
                write!(f, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}
