// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The module's export, as `include/rs_peermem.h` defines it.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

pub const DEVICE: &str = "/dev/rs_peermem";
const EXPORT: libc::Ioctl = libc::_IOW::<Export>(0xd9, 1);

#[repr(C)]
struct Export {
    address: u64,
    length: u64,
    flags: u64,
}

/// The device is opened each time, since a descriptor that was kept would keep the module loaded.
pub fn export(address: u64, length: u64) -> Result<OwnedFd, String> {
    let device = File::open(DEVICE).map_err(|error| {
        format!("cannot open {DEVICE}: {error}; load rs_peermem, built with its dma-buf backend")
    })?;
    let request = Export {
        address,
        length,
        flags: 0,
    };
    // SAFETY: The argument is the one that this ioctl takes.
    let descriptor = unsafe { libc::ioctl(device.as_raw_fd(), EXPORT, &request) };
    if descriptor >= 0 {
        // SAFETY: The descriptor is new, and so is ours.
        return Ok(unsafe { OwnedFd::from_raw_fd(descriptor) });
    }
    let error = io::Error::last_os_error();
    let hint = match error.raw_os_error() {
        Some(libc::EINVAL) => "the module takes a range only within one allocation or VMM piece; ",
        Some(libc::ENOMEM | libc::EPERM) => "check ulimit -l; ",
        _ => "",
    };
    Err(format!(
        "{DEVICE} refused: {error}; {hint}/proc/driver/rs_peermem/failures has the cause"
    ))
}
