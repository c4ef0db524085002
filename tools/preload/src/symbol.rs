// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Functions of libraries that the program has loaded. Nothing here loads one.

use std::ffi::{c_int, c_void, CStr, CString};
use std::marker::PhantomData;
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

/// A function of type `F`. Once found it is remembered, and its library stays loaded.
pub struct Symbol<F> {
    /// Such as `libcuda`.
    library: &'static str,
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
        library: &'static str,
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
            let handle = loaded_file(self.library).map_or(ptr::null_mut(), |path| {
                libc::dlopen(path.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY)
            });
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

/// The file of a loaded library. A Python wheel's own copy has a name like `libibverbs-1f2e.so.1`.
fn loaded_file(library: &str) -> Option<CString> {
    type Search<'a> = (&'a str, Option<CString>);

    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: The loader passes an object's name, and the search that it was given.
        let (path, (library, found)) = unsafe {
            (
                CStr::from_ptr((*info).dlpi_name),
                &mut *data.cast::<Search<'_>>(),
            )
        };
        let file = path.to_bytes().rsplit(|byte| *byte == b'/').next();
        let rest = file.and_then(|file| file.strip_prefix(library.as_bytes()));
        *found = matches!(rest, Some([b'.' | b'-', ..])).then(|| path.into());
        found.is_some().into()
    }

    let mut search: Search<'_> = (library, None);
    // SAFETY: `visit` takes the data for the search that it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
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
