// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Libraries that are loaded at run time, so that all else works on a host without them.

/// Declares a struct with a field for each function, and its `load`.
macro_rules! library {
    ($name:ident = $file:literal; $($function:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub struct $name {
            $($function: unsafe extern "C" fn($($argument),*) -> $result,)*
            library: &'static libloading::Library,
        }

        impl $name {
            /// It stays loaded.
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: The library is the system's, and each line has the type that its header
                // gives. It is never unloaded, so the pointers stay good.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new($file)?));
                    Ok(Self {
                        $($function: *library.get(stringify!($function).as_bytes())?,)*
                        library,
                    })
                }
            }
        }
    };
}
pub(super) use library;
