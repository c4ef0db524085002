// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Functions of libraries that the program has loaded. Nothing here loads one.

use std::ffi::{c_void, CStr};
use std::marker::PhantomData;
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

/// A function of type `F`. Once found it is remembered, and its library stays loaded.
pub struct Symbol<F> {
    library: &'static CStr,
    name: &'static CStr,
    /// That of a function which this library may itself replace.
    version: Option<&'static CStr>,
    address: AtomicPtr<c_void>,
    _type: PhantomData<F>,
}

impl<F: Copy> Symbol<F> {
    /// # Safety
    ///
    /// `F` must be the function's type.
    pub const unsafe fn new(
        library: &'static CStr,
        name: &'static CStr,
        version: Option<&'static CStr>,
    ) -> Self {
        assert!(size_of::<F>() == size_of::<*mut c_void>());
        Self {
            library,
            name,
            version,
            address: AtomicPtr::new(ptr::null_mut()),
            _type: PhantomData,
        }
    }

    /// Absence is not remembered, as the program may yet load the library.
    pub fn get(&self) -> Option<F> {
        let address = NonNull::new(self.address.load(Ordering::Acquire)).or_else(|| self.find())?;
        // SAFETY: `new` was promised that the function is an `F`, and checked the size.
        Some(unsafe { mem::transmute_copy(&address) })
    }

    #[cold]
    fn find(&self) -> Option<NonNull<c_void>> {
        let name = self.name.as_ptr();
        // SAFETY: All the names are C strings, and a handle is used only while it is open.
        unsafe {
            let handle = libc::dlopen(self.library.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY);
            let found = match self.version {
                // Before glibc 2.36, plain `dlsym` would find a function's oldest version here.
                Some(version) => [libc::RTLD_NEXT, handle]
                    .into_iter()
                    .filter(|place| !place.is_null())
                    .find_map(|place| NonNull::new(libc::dlvsym(place, name, version.as_ptr()))),
                None if handle.is_null() => None,
                None => NonNull::new(libc::dlsym(handle, name)),
            };
            match found {
                Some(address) => self.address.store(address.as_ptr(), Ordering::Release),
                None if handle.is_null() => {}
                None => _ = libc::dlclose(handle),
            }
            // The program is not to find an error of ours.
            libc::dlerror();
            found
        }
    }
}

/// Declares a static [`Symbol`] for each line.
macro_rules! symbols {
    ($library:literal: $($visibility:vis $symbol:ident = $name:literal $(@ $version:literal)?:
        fn($($argument:ty),*) -> $result:ty;)*) => {$(
        $visibility static $symbol: $crate::symbol::Symbol<
            unsafe extern "C" fn($($argument),*) -> $result,
        > = {
            let versions: &[&std::ffi::CStr] = &[$($version)?];
            let version = if let [version] = versions { Some(*version) } else { None };
            // SAFETY: The line gives the type that the library's header has.
            unsafe { $crate::symbol::Symbol::new($library, $name, version) }
        };
    )*};
}
pub(crate) use symbols;
