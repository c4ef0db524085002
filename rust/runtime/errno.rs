// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Error numbers.

use crate::bindings;
use core::ffi::c_int;

/// An error number that user space knows.
///
/// # Invariants
///
/// The number is positive, and below `ERESTARTSYS`, where the kernel's private ones begin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Errno(u32);

impl Errno {
    pub(crate) const E2BIG: Self = Self(bindings::RS_E2BIG);
    pub(crate) const EFAULT: Self = Self(bindings::RS_EFAULT);
    pub(crate) const EINTR: Self = Self(bindings::RS_EINTR);
    pub(crate) const EINVAL: Self = Self(bindings::RS_EINVAL);
    pub(crate) const EIO: Self = Self(bindings::RS_EIO);
    pub(crate) const EMFILE: Self = Self(bindings::RS_EMFILE);
    pub(crate) const ENODEV: Self = Self(bindings::RS_ENODEV);
    pub(crate) const ENOMEM: Self = Self(bindings::RS_ENOMEM);
    pub(crate) const EOPNOTSUPP: Self = Self(bindings::RS_EOPNOTSUPP);
    pub(crate) const EOVERFLOW: Self = Self(bindings::RS_EOVERFLOW);
    pub(crate) const EPERM: Self = Self(bindings::RS_EPERM);
    pub(crate) const EPROTO: Self = Self(bindings::RS_EPROTO);
    pub(crate) const ESTALE: Self = Self(bindings::RS_ESTALE);

    /// Reads the result of a C function that returns zero or a negated error number.
    pub(crate) fn check(status: c_int) -> Result<(), Self> {
        match status.unsigned_abs() {
            0 => Ok(()),
            bindings::RS_ENOTSUPP if status < 0 => Err(Self::EOPNOTSUPP),
            number if status < 0 && number < bindings::RS_ERESTARTSYS => Err(Self(number)),
            _ => Err(Self::EIO),
        }
    }

    /// As the kernel's `ERR_PTR`. No object lies there.
    pub(crate) fn as_pointer<T>(self) -> *mut T {
        self.status() as isize as *mut T
    }

    pub(crate) fn number(self) -> u32 {
        self.0
    }

    /// The negated number, as C functions return it.
    pub(crate) fn status(self) -> c_int {
        (self.0 as c_int).wrapping_neg()
    }
}
