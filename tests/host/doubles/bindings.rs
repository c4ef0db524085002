// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The constants that bindgen would find.

macro_rules! errnos {
    ($($name:ident),*) => { $(pub const $name: u32 = libc::$name as u32;)* };
}

errnos!(E2BIG, EBUSY, EFAULT, EINVAL, EIO, EMFILE, ENODEV, ENOMEM);
errnos!(EOPNOTSUPP, EOVERFLOW, EPERM, EPROTO);

pub const ERESTARTSYS: u32 = 512;
pub const ENOTSUPP: u32 = 524;
