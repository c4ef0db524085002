// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPU memory, through libcuda.

use std::ffi::{c_int, c_uint, c_void};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::ptr;
use std::sync::OnceLock;

#[link(name = "cuda")]
extern "C" {
    fn cuInit(flags: c_uint) -> c_int;
    fn cuCtxCreate_v2(context: *mut *mut c_void, flags: c_uint, device: c_int) -> c_int;
    fn cuCtxSetCurrent(context: *mut c_void) -> c_int;
    fn cuMemAlloc_v2(address: *mut u64, size: usize) -> c_int;
    fn cuMemAllocAsync(address: *mut u64, size: usize, stream: *mut c_void) -> c_int;
    fn cuMemAllocManaged(address: *mut u64, size: usize, flags: c_uint) -> c_int;
    fn cuMemFreeAsync(address: u64, stream: *mut c_void) -> c_int;
    fn cuMemFree_v2(address: u64) -> c_int;
    fn cuMemAddressReserve(
        address: *mut u64,
        size: usize,
        align: usize,
        hint: u64,
        flags: u64,
    ) -> c_int;
    fn cuMemCreate(handle: *mut u64, size: usize, properties: *const [u32; 8], flags: u64)
        -> c_int;
    fn cuMemMap(address: u64, size: usize, offset: usize, handle: u64, flags: u64) -> c_int;
    fn cuMemUnmap(address: u64, size: usize) -> c_int;
    fn cuMemRelease(handle: u64) -> c_int;
    fn cuMemAddressFree(address: u64, size: usize) -> c_int;
    fn cuMemGetHandleForAddressRange(
        fd: *mut c_int,
        address: u64,
        size: usize,
        kind: c_int,
        flags: u64,
    ) -> c_int;
    fn cuMemcpy(to: u64, from: u64, size: usize) -> c_int;
}

/// Gives this thread the process's context.
fn enter_context() {
    static CONTEXT: OnceLock<usize> = OnceLock::new();
    // SAFETY: The one pointer that is written is to a local, and the context is never destroyed.
    unsafe {
        let context = CONTEXT.get_or_init(|| {
            let mut context = ptr::null_mut();
            assert_eq!((cuInit(0), cuCtxCreate_v2(&mut context, 0, 0)), (0, 0));
            context as usize
        });
        assert_eq!(cuCtxSetCurrent(*context as *mut c_void), 0);
    }
}

/// One allocation, or a reservation and its pieces.
pub struct GpuBuffer {
    pub address: u64,
    pub size: u64,
}

impl GpuBuffer {
    pub fn new(size: u64) -> Self {
        Self::try_new(size).expect("the GPU has that much memory")
    }

    pub fn try_new(size: u64) -> Option<Self> {
        enter_context();
        let mut address = 0;
        // SAFETY: `address` is what the function writes.
        let result = unsafe { cuMemAlloc_v2(&mut address, size as usize) };
        (result == 0).then(|| Self { address, size })
    }

    /// CUDA's own dma-buf of the whole buffer.
    pub fn export(&self) -> File {
        const DMA_BUF: c_int = 1;
        let mut fd = -1;
        // SAFETY: `fd` is what the function writes, and is a new descriptor.
        unsafe {
            let result = cuMemGetHandleForAddressRange(
                &mut fd,
                self.address,
                self.size as usize,
                DMA_BUF,
                0,
            );
            assert_eq!(result, 0);
            File::from_raw_fd(fd)
        }
    }

    pub fn in_the_pool(size: u64) -> Self {
        enter_context();
        let mut address = 0;
        // SAFETY: `address` is what the function writes.
        let result = unsafe { cuMemAllocAsync(&mut address, size as usize, ptr::null_mut()) };
        assert_eq!(result, 0);
        Self { address, size }
    }

    pub fn managed(size: u64) -> Self {
        enter_context();
        let mut address = 0;
        // SAFETY: `address` is what the function writes.
        let result = unsafe { cuMemAllocManaged(&mut address, size as usize, 1) };
        assert_eq!(result, 0);
        Self { address, size }
    }

    /// Addresses with no memory behind them yet.
    pub fn reserve(size: u64) -> Self {
        enter_context();
        let mut address = 0;
        // SAFETY: `address` is what the function writes.
        let result = unsafe { cuMemAddressReserve(&mut address, size as usize, 0, 0, 0) };
        assert_eq!(result, 0);
        Self { address, size }
    }

    /// Puts a VMM piece into a reservation.
    pub fn map_piece(&self, offset: u64, size: u64, is_rdma_capable: bool) {
        // A CUmemAllocationProp for pinned memory on device 0
        let properties = [1, 0, 1, 0, 0, 0, u32::from(is_rdma_capable) << 8, 0];
        let (start, mut handle) = (self.address_of(offset, size), 0);
        // SAFETY: `handle` is what the first function writes.
        unsafe {
            assert_eq!(cuMemCreate(&mut handle, size as usize, &properties, 0), 0);
            assert_eq!(cuMemMap(start, size as usize, 0, handle, 0), 0);
            assert_eq!(cuMemRelease(handle), 0);
        }
    }

    pub fn unmap(&self, offset: u64, size: u64) {
        // SAFETY: No reference points into GPU memory.
        let result = unsafe { cuMemUnmap(self.address_of(offset, size), size as usize) };
        assert_eq!(result, 0);
    }

    /// VMM pieces of these sizes, side by side.
    pub fn in_pieces(sizes: &[u64]) -> Self {
        let (buffer, mut offset) = (Self::reserve(sizes.iter().sum()), 0);
        for size in sizes {
            buffer.map_piece(offset, *size, true);
            offset += size;
        }
        buffer
    }

    /// libcuda would take an address outside every buffer for one of the host's.
    fn address_of(&self, offset: u64, len: u64) -> u64 {
        assert!(offset <= self.size && len <= self.size - offset);
        self.address + offset
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        let to = self.address_of(offset, bytes.len() as u64);
        // SAFETY: Both `bytes` and this buffer from `to` on have that length.
        let result = unsafe { cuMemcpy(to, bytes.as_ptr() as u64, bytes.len()) };
        assert_eq!(result, 0);
    }

    pub fn read(&self, offset: u64, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        let from = self.address_of(offset, len);
        // SAFETY: Both `bytes` and this buffer from `from` on have that length.
        let result = unsafe { cuMemcpy(bytes.as_mut_ptr() as u64, from, bytes.len()) };
        assert_eq!(result, 0);
        bytes
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        enter_context();
        let (address, size) = (self.address, self.size as usize);
        // SAFETY: Nothing uses the buffer after this. Each call refuses the other kinds of memory.
        unsafe {
            if cuMemFree_v2(address) != 0 && cuMemFreeAsync(address, ptr::null_mut()) != 0 {
                cuMemUnmap(address, size);
                cuMemAddressFree(address, size);
            }
        }
    }
}
