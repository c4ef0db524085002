// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The runtime for kernels built with `CONFIG_RUST`: the Rust-for-Linux `kernel` crate.

use super::{Errno, Level, Lock};
use core::fmt;
use core::ops::{Deref, DerefMut};
use kernel::alloc::{flags::GFP_KERNEL, KBox, KVVec};
use kernel::prelude::InPlaceInit;
use kernel::sync::{Arc, Mutex};
use kernel::{pr_err, pr_info, pr_warn, static_lock_class};

pub(crate) const NAME: &str = "kernel-crate";

/// Has the kernel call `$module::start` on loading, and drop the result on unloading.
macro_rules! module_entry {
    ($module:ident) => {
        kernel::prelude::module! {
            type: $module,
            name: "rs_peermem",
            description: "rs_peermem: GPUDirect RDMA for NVIDIA GPUs, in Rust",
            license: "Dual MIT/GPL",
        }

        impl kernel::Module for $module {
            fn init(_this: &'static kernel::ThisModule) -> kernel::error::Result<Self> {
                Self::start().map_err(|errno| kernel::error::Error::from_errno(errno.status()))
            }
        }
    };
}
pub(crate) use module_entry;

pub(crate) fn log(level: Level, line: fmt::Arguments<'_>) {
    match level {
        Level::Error => pr_err!("{line}\n"),
        Level::Warning => pr_warn!("{line}\n"),
        Level::Info => pr_info!("{line}\n"),
    }
}

pub(crate) struct Box<T>(KBox<T>);

impl<T> Box<T> {
    pub(crate) fn new(value: T) -> Result<Self, Errno> {
        Self::new_with(|| value)
    }

    /// Allocates first, so that the value can be made in its place.
    pub(crate) fn new_with(make: impl FnOnce() -> T) -> Result<Self, Errno> {
        let place = KBox::new_uninit(GFP_KERNEL).map_err(no_memory)?;
        Ok(Self(KBox::write(place, make())))
    }

    pub(crate) fn into_raw(this: Self) -> *mut T {
        KBox::into_raw(this.0)
    }

    /// # Safety
    ///
    /// `raw` must be from [`Box::into_raw`], and must not be used again.
    pub(crate) unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: The caller promises that it is from `KBox::into_raw`.
        Self(unsafe { KBox::from_raw(raw) })
    }
}

impl<T> Deref for Box<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Box<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

pub(crate) struct Array<T>(KVVec<T>);

impl<T> Array<T> {
    pub(crate) fn empty() -> Self {
        Self(KVVec::new())
    }

    /// Calls `element` with each index, and not at all if there is no memory.
    pub(crate) fn from_fn(len: usize, mut element: impl FnMut(usize) -> T) -> Result<Self, Errno> {
        let mut elements = KVVec::with_capacity(len, GFP_KERNEL).map_err(no_memory)?;
        for index in 0..len {
            elements
                .push_within_capacity(element(index))
                .map_err(no_memory)?;
        }
        Ok(Self(elements))
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.as_slice()
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.0.as_mut_slice()
    }
}

pub(crate) struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub(crate) fn new(value: T, lock: Lock) -> Result<Self, Errno> {
        let class = match lock {
            Lock::Export => static_lock_class!(),
            Lock::Fallback => static_lock_class!(),
            Lock::Turn => static_lock_class!(),
            Lock::Revocation => static_lock_class!(),
            Lock::Life => static_lock_class!(),
            Lock::Watchlist => static_lock_class!(),
            Lock::Ledger => static_lock_class!(),
            Lock::ProcDir => static_lock_class!(),
        };
        let mutex = Mutex::new(value, c"rs_peermem", class);
        Arc::pin_init(mutex, GFP_KERNEL)
            .map(Self)
            .map_err(no_memory)
    }
}

impl<T: Unpin> Shared<T> {
    pub(crate) fn lock(&self) -> impl DerefMut<Target = T> + '_ {
        self.0.lock()
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

fn no_memory<E>(_error: E) -> Errno {
    Errno::ENOMEM
}
