// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Error numbers.

use crate::bindings;
use core::ffi::{c_int, c_void};

/// An error number that user space knows.
///
/// # Invariants
///
/// The number is positive, and below `ERESTARTSYS`, where the kernel's private ones begin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Errno(u32);

impl Errno {
    pub(crate) const E2BIG: Self = Self(bindings::E2BIG);
    pub(crate) const EBUSY: Self = Self(bindings::EBUSY);
    pub(crate) const EFAULT: Self = Self(bindings::EFAULT);
    pub(crate) const EINVAL: Self = Self(bindings::EINVAL);
    pub(crate) const EIO: Self = Self(bindings::EIO);
    pub(crate) const EMFILE: Self = Self(bindings::EMFILE);
    pub(crate) const ENODEV: Self = Self(bindings::ENODEV);
    pub(crate) const ENOMEM: Self = Self(bindings::ENOMEM);
    pub(crate) const EOPNOTSUPP: Self = Self(bindings::EOPNOTSUPP);
    pub(crate) const EOVERFLOW: Self = Self(bindings::EOVERFLOW);
    pub(crate) const EPERM: Self = Self(bindings::EPERM);
    pub(crate) const EPROTO: Self = Self(bindings::EPROTO);

    /// Reads the result of a C function that returns zero or a negated error number.
    pub(crate) fn check(status: c_int) -> Result<(), Self> {
        match status {
            0 => Ok(()),
            _ => Err(Self::of_status(status)),
        }
    }

    #[cold]
    #[inline(never)]
    fn of_status(status: c_int) -> Self {
        match status.unsigned_abs() {
            bindings::ENOTSUPP if status < 0 => Self::EOPNOTSUPP,
            number if status < 0 && number < bindings::ERESTARTSYS => Self(number),
            _ => Self::EIO,
        }
    }

    /// As the kernel's `ERR_PTR`. No object lies there.
    pub(crate) fn as_pointer<T>(self) -> *mut T {
        self.status() as isize as *mut T
    }

    /// The error in a pointer from [`Errno::as_pointer`].
    pub(crate) fn in_pointer(pointer: *const c_void) -> Option<Self> {
        let number = (pointer as usize).wrapping_neg();
        (1..bindings::ERESTARTSYS as usize)
            .contains(&number)
            .then_some(Self(number as u32))
    }

    pub(crate) fn number(self) -> u32 {
        self.0
    }

    /// The negated number, as C functions return it.
    pub(crate) fn status(self) -> c_int {
        (self.0 as c_int).wrapping_neg()
    }
}
