// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPU memory, through libcuda.

use crate::library::library;
use anyhow::{ensure, Context, Result};
use rs_peermem_bindings::cuda::*;
use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

/// So that the buffer is whole pages, and shares none.
const GRANULE: usize = 2 << 20;

library! { Cuda = "libcuda.so.1";
    cuInit(c_uint) -> c_int;
    cuDeviceGetCount(*mut c_int) -> c_int;
    cuDeviceGet(*mut c_int, c_int) -> c_int;
    cuDeviceGetName(*mut c_char, c_int, c_int) -> c_int;
    cuDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> c_int;
    cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> c_int;
    cuCtxCreate_v2(*mut *mut c_void, c_uint, c_int) -> c_int;
    cuCtxDestroy_v2(*mut c_void) -> c_int;
    cuCtxSynchronize() -> c_int;
    cuMemAlloc_v2(*mut u64, usize) -> c_int;
    cuMemAllocHost_v2(*mut u64, usize) -> c_int;
    cuMemcpy(u64, u64, usize) -> c_int;
    cuPointerSetAttribute(*const c_uint, c_int, u64) -> c_int;
}

/// One GPU, whose context is current in this thread.
pub struct Gpu<'a> {
    cuda: &'a Cuda,
    context: *mut c_void,
    pub name: String,
    pub pci: String,
    pub exports_dma_bufs: bool,
    pub has_gpudirect: bool,
    pub device_memory: Buffer<'a>,
    /// As from `cudaHostAlloc`. `None` unless it is to be tested.
    pub host_memory: Option<Buffer<'a>>,
}

/// It is freed with its GPU's context.
pub struct Buffer<'a> {
    cuda: &'a Cuda,
    pub address: u64,
    pub size: usize,
}

fn check(function: &str, result: c_int) -> Result<()> {
    ensure!(result == CUDA_SUCCESS, "{function} returned error {result}");
    Ok(())
}

/// Calls a function of libcuda that writes a string about `device`.
fn text(get: unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int, device: c_int) -> String {
    let mut bytes = [0u8; 128];
    // SAFETY: `bytes` has more room than the call is told of.
    unsafe { get(bytes.as_mut_ptr().cast(), 127, device) };
    CStr::from_bytes_until_nul(&bytes)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

impl Cuda {
    /// Also returns how many GPUs there are.
    pub fn open() -> Result<(Self, i32)> {
        let cuda = Self::load()
            .context("cannot load libcuda; install the user-space half of NVIDIA's driver")?;
        let mut count = 0;
        // SAFETY: `count` is what the second call writes.
        unsafe {
            check("cuInit", (cuda.cuInit)(0)).context("CUDA does not start; see nvidia-smi")?;
            check("cuDeviceGetCount", (cuda.cuDeviceGetCount)(&mut count))?;
        }
        Ok((cuda, count))
    }

    pub fn pci_address(&self, ordinal: i32) -> Option<String> {
        let mut device = 0;
        // SAFETY: `device` is what the call writes.
        check("cuDeviceGet", unsafe {
            (self.cuDeviceGet)(&mut device, ordinal)
        })
        .ok()?;
        rs_peermem_host::names::pci_address(&text(self.cuDeviceGetPCIBusId, device))
    }

    /// A GPU with no GPUDirect RDMA gets a buffer in host memory, even without `with_host_memory`.
    pub fn gpu(&self, ordinal: i32, size: usize, with_host_memory: bool) -> Result<Gpu<'_>> {
        let (mut device, mut context, mut exports, mut pins) = (0, ptr::null_mut(), 0, 1);
        let buffer = || Buffer {
            cuda: self,
            address: 0,
            size: size.next_multiple_of(GRANULE),
        };
        // SAFETY: Each pointer is to a local or a field, of the type that the call takes.
        unsafe {
            check("cuDeviceGet", (self.cuDeviceGet)(&mut device, ordinal))?;
            // A driver that does not know the attribute has no such export.
            (self.cuDeviceGetAttribute)(
                &mut exports,
                CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
                device,
            );
            (self.cuDeviceGetAttribute)(
                &mut pins,
                CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
                device,
            );
            check(
                "cuCtxCreate",
                (self.cuCtxCreate_v2)(&mut context, 0, device),
            )?;
            let mut gpu = Gpu {
                cuda: self,
                context,
                name: text(self.cuDeviceGetName, device),
                pci: text(self.cuDeviceGetPCIBusId, device).to_lowercase(),
                exports_dma_bufs: exports != 0,
                has_gpudirect: pins != 0 || exports != 0,
                device_memory: buffer(),
                host_memory: None,
            };
            let memory = &mut gpu.device_memory;
            check(
                "cuMemAlloc",
                (self.cuMemAlloc_v2)(&mut memory.address, memory.size),
            )?;
            check(
                "cuPointerSetAttribute",
                (self.cuPointerSetAttribute)(&1, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory.address),
            )?;
            if with_host_memory || !gpu.has_gpudirect {
                let memory = gpu.host_memory.insert(buffer());
                check(
                    "cuMemAllocHost",
                    (self.cuMemAllocHost_v2)(&mut memory.address, memory.size),
                )?;
            }
            Ok(gpu)
        }
    }
}

impl Buffer<'_> {
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: `bytes` has that length, and CUDA checks the GPU's side.
        unsafe {
            check(
                "cuMemcpy",
                (self.cuda.cuMemcpy)(self.address, bytes.as_ptr() as u64, bytes.len()),
            )?;
            check("cuCtxSynchronize", (self.cuda.cuCtxSynchronize)())
        }
    }

    pub fn read(&self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        // SAFETY: `bytes` has that length, and CUDA checks the GPU's side.
        check("cuMemcpy", unsafe {
            (self.cuda.cuMemcpy)(bytes.as_mut_ptr() as u64, self.address, len)
        })?;
        Ok(bytes)
    }

    pub fn export(&self) -> Result<OwnedFd> {
        type GetHandle = unsafe extern "C" fn(*mut c_int, u64, usize, c_int, u64) -> c_int;
        let (name, mut descriptor) = ("cuMemGetHandleForAddressRange", -1);
        // SAFETY: That is its type, and a handle of that kind is a new descriptor.
        unsafe {
            let get_handle = self.cuda.library.get::<GetHandle>(name.as_bytes())?;
            check(
                name,
                get_handle(
                    &mut descriptor,
                    self.address,
                    self.size,
                    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                    0,
                ),
            )?;
            Ok(OwnedFd::from_raw_fd(descriptor))
        }
    }
}

impl Drop for Gpu<'_> {
    fn drop(&mut self) {
        // SAFETY: The context is ours. The buffer goes with it.
        unsafe { (self.cuda.cuCtxDestroy_v2)(self.context) };
    }
}
