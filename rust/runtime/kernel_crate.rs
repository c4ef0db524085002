// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The runtime for kernels built with `CONFIG_RUST`: the Rust-for-Linux `kernel` crate.

use super::errno::Errno;
use super::level::Level;
use super::lock_class::LockClass;
use core::fmt;
use core::ops::{Deref, DerefMut};
use core::pin::Pin;
use kernel::alloc::flags::{GFP_KERNEL, GFP_KERNEL_ACCOUNT};
use kernel::alloc::{Flags, KBox, KVVec};
use kernel::prelude::InPlaceInit;
use kernel::{pr_err, pr_info, pr_warn, static_lock_class, sync};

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
        KBox::new(value, GFP_KERNEL_ACCOUNT)
            .map(Self)
            .map_err(no_memory)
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

pub(crate) struct Array<T>(KVVec<T>);

impl<T> Array<T> {
    pub(crate) fn empty() -> Self {
        Self(KVVec::new())
    }

    /// Calls `element` with each index, and not at all if there is no memory.
    pub(crate) fn from_fn(len: usize, element: impl FnMut(usize) -> T) -> Result<Self, Errno> {
        Self::new_with(len, GFP_KERNEL_ACCOUNT, element)
    }

    /// The same, charged to no cgroup.
    pub(crate) fn uncharged(len: usize, element: impl FnMut(usize) -> T) -> Result<Self, Errno> {
        Self::new_with(len, GFP_KERNEL, element)
    }

    fn new_with(
        len: usize,
        flags: Flags,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Self, Errno> {
        let mut elements = KVVec::with_capacity(len, flags).map_err(no_memory)?;
        for index in 0..len {
            elements
                .push_within_capacity(element(index))
                .map_err(no_memory)?;
        }
        Ok(Self(elements))
    }
}

pub(crate) struct Arc<T>(sync::Arc<T>);

impl<T> Arc<T> {
    pub(crate) fn new(value: T) -> Result<Self, Errno> {
        sync::Arc::new(value, GFP_KERNEL_ACCOUNT)
            .map(Self)
            .map_err(no_memory)
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(crate) struct Mutex<T>(Pin<KBox<sync::Mutex<T>>>);

pub(crate) type MutexGuard<'a, T> = sync::MutexGuard<'a, T>;

impl<T> Mutex<T> {
    pub(crate) fn new(value: T, class: LockClass) -> Result<Self, Errno> {
        let key = match class {
            LockClass::Invalidation => static_lock_class!(),
            LockClass::Pin => static_lock_class!(),
            LockClass::CallbackTable => static_lock_class!(),
            LockClass::Export => static_lock_class!(),
            LockClass::SharedTables => static_lock_class!(),
            LockClass::Stats => static_lock_class!(),
        };
        let mutex = sync::Mutex::new(value, c"rs_peermem", key);
        KBox::pin_init(mutex, GFP_KERNEL_ACCOUNT)
            .map(Self)
            .map_err(no_memory)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock()
    }
}

macro_rules! forward_deref {
    ($($wrapper:ident => $target:ty $(, $mutable:ident)?;)*) => {$(
        impl<T> Deref for $wrapper<T> {
            type Target = $target;

            fn deref(&self) -> &$target {
                &self.0
            }
        }

        $(impl<T> $mutable for $wrapper<T> {
            fn deref_mut(&mut self) -> &mut $target {
                &mut self.0
            }
        })?
    )*};
}

forward_deref! { Arc => T; Array => [T], DerefMut; Box => T, DerefMut; }

fn no_memory<E>(_error: E) -> Errno {
    Errno::ENOMEM
}
