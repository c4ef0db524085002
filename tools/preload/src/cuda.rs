// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the program's own libcuda knows of a pointer, and its export.

use crate::loaded;
use rs_peermem_bindings::cuda::*;
use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::{iter, mem, ptr};

type Context = *mut c_void;

/// The attributes that give the start and the size of what holds a pointer.
const ALLOCATION: [c_int; 2] = [
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE,
];
const MAPPING: [c_int; 2] = [
    CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
    CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
];

macro_rules! functions {
    ($($field:ident = $name:literal($($argument:ty),*);)*) => {
        /// They are valid unless the program unloads libcuda while it registers memory.
        struct Cuda {
            $($field: Option<unsafe extern "C" fn($($argument),*) -> c_int>,)*
        }

        impl Cuda {
            fn find() -> Self {
                let [$($field),*] = loaded::functions("libcuda", [$($name),*]);
                // SAFETY: Each is null, or the function that `cuda.h` declares with that type.
                unsafe {
                    Self {
                        $($field: mem::transmute::<
                            *mut c_void,
                            Option<unsafe extern "C" fn($($argument),*) -> c_int>,
                        >($field),)*
                    }
                }
            }
        }
    };
}

functions! {
    get_attributes = "cuPointerGetAttributes"(c_uint, *const c_int, *const *mut c_void, u64);
    get_handle = "cuMemGetHandleForAddressRange"(*mut c_int, u64, usize, c_int, u64);
    get_device = "cuDeviceGet"(*mut c_int, c_int);
    get_device_attribute = "cuDeviceGetAttribute"(*mut c_int, c_int, c_int);
    get_pci_address = "cuDeviceGetPCIBusId"(*mut c_char, c_int, c_int);
    push = "cuCtxPushCurrent_v2"(Context);
    pop = "cuCtxPopCurrent_v2"(*mut Context);
    primary_state = "cuDevicePrimaryCtxGetState"(c_int, *mut c_uint, *mut c_int);
    retain_primary = "cuDevicePrimaryCtxRetain"(*mut Context, c_int);
    release_primary = "cuDevicePrimaryCtxRelease_v2"(c_int);
}

impl Cuda {
    /// From the start of the allocation or mapping that has the first of `bytes`, to the end of
    /// the one that has the last.
    fn around(&self, kind: [c_int; 2], bytes: &Range<u64>) -> Option<Range<u64>> {
        let [first, last] = [bytes.start, bytes.end - 1].map(|address| {
            let (mut start, mut size) = (0u64, 0u64);
            let places = [(&raw mut start).cast(), (&raw mut size).cast()];
            // SAFETY: Both arrays are of that length, and both attributes have 64 bits.
            let status =
                unsafe { self.get_attributes?(2, kind.as_ptr(), places.as_ptr(), address) };
            Some(start..start.checked_add(size)?).filter(|it| status == 0 && it.contains(&address))
        });
        Some(first?.start..last?.end)
    }
}

pub enum Unsuitable {
    Managed,
    NotOnAGpu,
}

/// By which path a dma-buf's importer reaches the GPU.
#[derive(Clone, Copy)]
pub enum Window {
    Default,
    /// Through BAR1, on a GPU whose default is the coherent link.
    Pcie,
}

/// Memory that stays on one GPU.
pub struct DeviceMemory {
    cuda: Cuda,
    /// Null for memory that belongs to no context, as VMM's and a pool's do not.
    context: Context,
    ordinal: c_int,
    is_rdma_capable: c_uint,
}

impl DeviceMemory {
    pub fn at(address: u64) -> Result<Self, Unsuitable> {
        let mut memory = Self {
            cuda: Cuda::find(),
            context: ptr::null_mut(),
            ordinal: 0,
            is_rdma_capable: 0,
        };
        let get = memory.cuda.get_attributes.ok_or(Unsuitable::NotOnAGpu)?;
        let (mut kind, mut is_managed): (c_uint, c_uint) = (0, 0);
        let names = [
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
        ];
        let places: [*mut c_void; 5] = [
            (&raw mut memory.context).cast(),
            (&raw mut memory.ordinal).cast(),
            (&raw mut kind).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut memory.is_rdma_capable).cast(),
        ];
        // SAFETY: Both arrays are of that length, and each place has its attribute's type.
        match unsafe { get(5, names.as_ptr(), places.as_ptr(), address) } {
            0 if is_managed != 0 => Err(Unsuitable::Managed),
            0 if kind == CU_MEMORYTYPE_DEVICE => Ok(memory),
            _ => Err(Unsuitable::NotOnAGpu),
        }
    }

    /// Whether the GPU has that attribute, if CUDA tells.
    fn gpu_has(&self, attribute: c_int) -> Option<bool> {
        let (mut device, mut value) = (0, 0);
        // SAFETY: Each pointer is to the `int` that its call writes.
        let is_found = unsafe {
            self.cuda.get_device?(&mut device, self.ordinal) == 0
                && self.cuda.get_device_attribute?(&mut value, attribute, device) == 0
        };
        is_found.then_some(value != 0)
    }

    /// As on Grace.
    pub fn is_coherent(&self) -> bool {
        self.gpu_has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) == Some(true)
    }

    /// For the memory that no route can serve.
    pub fn why_no_nic_can_reach_it(&self) -> Option<&'static str> {
        let [is_integrated, has_rdma, has_dma_buf] = [
            CU_DEVICE_ATTRIBUTE_INTEGRATED,
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
            CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
        ]
        .map(|attribute| self.gpu_has(attribute));
        if (is_integrated, has_rdma, has_dma_buf) == (Some(true), Some(false), Some(false)) {
            return Some(
                "this GPU shares the host's memory and has no GPUDirect RDMA, as on DGX Spark and \
                 Thor; allocate the buffer with cudaHostAlloc, which both it and the NIC can reach",
            );
        }
        // Pool and VMM memory has no context. Other memory of such a GPU lacks the flag only then.
        let is_imported =
            has_rdma == Some(true) && self.is_rdma_capable == 0 && !self.context.is_null();
        is_imported.then_some(
            "the memory was opened with cuIpcOpenMemHandle, and only the process that allocated it \
             can register it; do so there, or share it with cuMemExportToShareableHandle",
        )
    }

    /// The GPU's, as sysfs has it.
    pub fn pci_address(&self) -> Option<String> {
        let (mut device, mut text) = (0, [0u8; 32]);
        // SAFETY: `device` is what the first call writes, and the second writes at most that much.
        let is_found = unsafe {
            self.cuda.get_device?(&mut device, self.ordinal) == 0
                && self.cuda.get_pci_address?(text.as_mut_ptr().cast(), text.len() as c_int, device)
                    == 0
        };
        let address = CStr::from_bytes_until_nul(&text)
            .ok()
            .filter(|_| is_found)?;
        Some(address.to_string_lossy().to_lowercase())
    }

    /// CUDA's own dma-buf of a range that has `bytes`, and the address at which it starts.
    ///
    /// CUDA refuses some ranges that start in no allocation, and most that are a part of a pool's
    /// mapping. An importer maps the whole dma-buf, so the smallest range is tried first.
    pub fn export(
        &self,
        bytes: &Range<u64>,
        pages: &Range<u64>,
        window: Window,
    ) -> Result<(OwnedFd, u64), String> {
        let flags = match window {
            Window::Default => 0,
            Window::Pcie => CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE,
        };
        let cuda = &self.cuda;
        let get_handle = cuda
            .get_handle
            .ok_or("this libcuda is older than CUDA 11.7")?;
        // The call needs a context. If none of the memory's is to be had, the thread's may do.
        let primary = self
            .context
            .is_null()
            .then(|| Primary::if_active(cuda, self.ordinal));
        let primary = primary.flatten();
        let _current = Pushed::new(cuda, primary.as_ref().map_or(self.context, |it| it.context));

        let mappings = iter::once_with(|| cuda.around(MAPPING, bytes));
        let of_the_allocation =
            iter::once_with(|| cuda.around(MAPPING, &cuda.around(ALLOCATION, bytes)?));
        for range in iter::once(pages.clone()).chain(mappings.chain(of_the_allocation).flatten()) {
            let (mut fd, size) = (-1, (range.end - range.start) as usize);
            // SAFETY: A handle of this type is an `int`, and CUDA checks the range.
            match unsafe {
                get_handle(
                    &mut fd,
                    range.start,
                    size,
                    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                    flags,
                )
            } {
                // SAFETY: The descriptor is new, and so is ours.
                0 => return Ok((unsafe { OwnedFd::from_raw_fd(fd) }, range.start)),
                CUDA_ERROR_INVALID_VALUE => {}
                error => return Err(explain(error)),
            }
        }
        Err(explain(CUDA_ERROR_INVALID_VALUE))
    }
}

fn explain(error: c_int) -> String {
    let hint = match error {
        CUDA_ERROR_INVALID_VALUE => Some("check that all of the range is mapped GPU memory"),
        CUDA_ERROR_INVALID_CONTEXT => Some("make a CUDA context current in this thread"),
        // CUDA does not say which system call failed.
        CUDA_ERROR_OPERATING_SYSTEM => UnixDatagram::unbound()
            .err()
            .and_then(|error| rs_peermem_uapi::advice_on_descriptors(&error)),
        CUDA_ERROR_NOT_SUPPORTED => Some("this GPU or its driver exports no dma-buf"),
        _ => None,
    };
    let hint = hint.map(|it| format!("; {it}")).unwrap_or_default();
    format!("cuMemGetHandleForAddressRange returned error {error}{hint}")
}

/// A reference to a GPU's primary context.
struct Primary<'a> {
    cuda: &'a Cuda,
    device: c_int,
    context: Context,
}

impl<'a> Primary<'a> {
    /// Taking a reference to an idle one would set it up, at the cost of the GPU's memory.
    fn if_active(cuda: &'a Cuda, ordinal: c_int) -> Option<Self> {
        let (mut device, mut flags, mut is_active, mut context) = (0, 0, 0, ptr::null_mut());
        // SAFETY: Each pointer is to a local of the type that the call writes.
        let retained = unsafe {
            cuda.get_device?(&mut device, ordinal) == 0
                && cuda.primary_state?(device, &mut flags, &mut is_active) == 0
                && is_active != 0
                && cuda.retain_primary?(&mut context, device) == 0
        };
        retained.then(|| Self {
            cuda,
            device,
            context,
        })
    }
}

impl Drop for Primary<'_> {
    fn drop(&mut self) {
        if let Some(release) = self.cuda.release_primary {
            // SAFETY: This gives back the reference that `if_active` took.
            unsafe { release(self.device) };
        }
    }
}

/// A context on top of this thread's stack of them.
struct Pushed<'a>(&'a Cuda);

impl<'a> Pushed<'a> {
    fn new(cuda: &'a Cuda, context: Context) -> Option<Self> {
        // SAFETY: The context is one that CUDA has just named, and the program is using its memory.
        (!context.is_null() && unsafe { cuda.push?(context) } == 0).then(|| Self(cuda))
    }
}

impl Drop for Pushed<'_> {
    fn drop(&mut self) {
        if let Some(pop) = self.0.pop {
            // SAFETY: The pointer is writable.
            unsafe { pop(&mut ptr::null_mut()) };
        }
    }
}
