// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names of processes and devices, in forms that are safe to print.

use core::fmt::{self, Write};

/// The name of a process: any bytes, ended by a NUL or by the end of the array.
#[derive(Clone, Copy)]
pub(crate) struct Name(pub(crate) [u8; 16]);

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

/// The domain, and below it a byte for the bus and one for the device and function.
#[derive(Clone, Copy)]
pub(crate) struct PciAddress(pub(crate) u64);

/// As in sysfs: `0000:3b:00.0`.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (domain, [function, bus, ..]) = (self.0 >> 16, self.0.to_le_bytes());
        write!(
            f,
            "{domain:04x}:{bus:02x}:{:02x}.{}",
            function >> 3,
            function & 7
        )
    }
}
