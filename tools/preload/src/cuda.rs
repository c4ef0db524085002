// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the program's own libcuda knows of a pointer, and its export.

use crate::symbol::symbols;
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

type Context = *mut c_void;

const NOT_INITIALIZED: c_int = 3;
const DEINITIALIZED: c_int = 4;

const ATTRIBUTE_CONTEXT: c_int = 1;
const ATTRIBUTE_MEMORY_TYPE: c_int = 2;
const ATTRIBUTE_IS_MANAGED: c_int = 8;
const ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
const MEMORY_TYPE_DEVICE: c_uint = 2;
const HANDLE_TYPE_DMA_BUF: c_int = 1;

symbols! { "libcuda":
    GET_ATTRIBUTES = c"cuPointerGetAttributes":
        fn(c_uint, *mut c_int, *mut *mut c_void, u64) -> c_int;
    GET_HANDLE = c"cuMemGetHandleForAddressRange": fn(*mut c_int, u64, usize, c_int, u64) -> c_int;
    GET_DEVICE = c"cuDeviceGet": fn(*mut c_int, c_int) -> c_int;
    PUSH = c"cuCtxPushCurrent_v2": fn(Context) -> c_int;
    POP = c"cuCtxPopCurrent_v2": fn(*mut Context) -> c_int;
    PRIMARY_STATE = c"cuDevicePrimaryCtxGetState": fn(c_int, *mut c_uint, *mut c_int) -> c_int;
    RETAIN_PRIMARY = c"cuDevicePrimaryCtxRetain": fn(*mut Context, c_int) -> c_int;
    RELEASE_PRIMARY = c"cuDevicePrimaryCtxRelease_v2": fn(c_int) -> c_int;
}

/// Memory that stays on one GPU.
pub struct DeviceMemory {
    /// Null for memory that belongs to no context, as VMM's and a pool's do not.
    context: Context,
    ordinal: c_int,
}

impl DeviceMemory {
    /// The error says what is at `address` instead.
    pub fn at(address: u64) -> Result<Self, String> {
        let unused = || "this process does not use CUDA, so it is no GPU memory".to_owned();
        let get = GET_ATTRIBUTES.get().ok_or_else(unused)?;
        let mut memory = Self {
            context: ptr::null_mut(),
            ordinal: 0,
        };
        let (mut kind, mut is_managed): (c_uint, c_uint) = (0, 0);
        let mut names = [
            ATTRIBUTE_CONTEXT,
            ATTRIBUTE_DEVICE_ORDINAL,
            ATTRIBUTE_MEMORY_TYPE,
            ATTRIBUTE_IS_MANAGED,
        ];
        let mut places: [*mut c_void; 4] = [
            (&raw mut memory.context).cast(),
            (&raw mut memory.ordinal).cast(),
            (&raw mut kind).cast(),
            (&raw mut is_managed).cast(),
        ];
        // SAFETY: Both arrays are of that length, and each place has its attribute's type.
        match unsafe { get(4, names.as_mut_ptr(), places.as_mut_ptr(), address) } {
            0 if is_managed != 0 => Err(
                "it is managed memory, which cannot be pinned; allocate it with cudaMalloc".into(),
            ),
            0 if kind == MEMORY_TYPE_DEVICE => Ok(memory),
            0 => Err("CUDA says that it is no GPU memory".into()),
            NOT_INITIALIZED | DEINITIALIZED => Err(unused()),
            error => Err(format!("cuPointerGetAttributes returned error {error}")),
        }
    }

    /// CUDA's own dma-buf of a range in this memory.
    pub fn export(&self, address: u64, length: u64) -> Result<OwnedFd, String> {
        let get_handle = GET_HANDLE
            .get()
            .ok_or("this libcuda is older than CUDA 11.7")?;
        // The call needs a context. If none of the memory's is to be had, the thread's may do.
        let primary = self
            .context
            .is_null()
            .then(|| Primary::if_active(self.ordinal));
        let primary = primary.flatten();
        let _current = Pushed::new(primary.as_ref().map_or(self.context, |it| it.context));

        let mut descriptor = -1;
        // SAFETY: A handle of this type is an `int`, and CUDA checks the range.
        match unsafe {
            get_handle(
                &mut descriptor,
                address,
                length as usize,
                HANDLE_TYPE_DMA_BUF,
                0,
            )
        } {
            // SAFETY: The descriptor is new, and so is ours.
            0 => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
            error => Err(format!(
                "cuMemGetHandleForAddressRange returned error {error}{}",
                match error {
                    1 => "; check that all of the range is mapped GPU memory",
                    201 => "; make a CUDA context current in this thread",
                    801 => "; this GPU or its driver exports no dma-buf",
                    _ => "",
                }
            )),
        }
    }
}

/// A reference to a GPU's primary context.
struct Primary {
    device: c_int,
    context: Context,
}

impl Primary {
    /// Taking a reference to an idle one would set it up, at the cost of the GPU's memory.
    fn if_active(ordinal: c_int) -> Option<Self> {
        let (mut device, mut flags, mut is_active, mut context) = (0, 0, 0, ptr::null_mut());
        // SAFETY: Each pointer is to a local of the type that the call writes.
        let retained = unsafe {
            GET_DEVICE.get()?(&mut device, ordinal) == 0
                && PRIMARY_STATE.get()?(device, &mut flags, &mut is_active) == 0
                && is_active != 0
                && RETAIN_PRIMARY.get()?(&mut context, device) == 0
        };
        retained.then(|| Self { device, context })
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        if let Some(release) = RELEASE_PRIMARY.get() {
            // SAFETY: This gives back the reference that `if_active` took.
            unsafe { release(self.device) };
        }
    }
}

/// A context on top of this thread's stack of them.
struct Pushed(());

impl Pushed {
    fn new(context: Context) -> Option<Self> {
        // SAFETY: The context is one that CUDA has just named, and the program is using its memory.
        (!context.is_null() && unsafe { PUSH.get()?(context) } == 0).then(|| Self(()))
    }
}

impl Drop for Pushed {
    fn drop(&mut self) {
        if let Some(pop) = POP.get() {
            // SAFETY: The pointer is writable.
            unsafe { pop(&mut ptr::null_mut()) };
        }
    }
}
