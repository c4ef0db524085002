// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPU memory, through libcuda.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::Once;

#[link(name = "cuda")]
extern "C" {
    fn cuInit(flags: c_uint) -> c_int;
    fn cuCtxCreate_v2(context: *mut *mut c_void, flags: c_uint, device: c_int) -> c_int;
    fn cuMemAlloc_v2(address: *mut u64, size: usize) -> c_int;
    fn cuMemFree_v2(address: u64) -> c_int;
    fn cuMemcpy(to: u64, from: u64, size: usize) -> c_int;
}

/// One allocation, which only the main thread may use.
pub struct GpuBuffer {
    pub address: u64,
    pub size: u64,
}

impl GpuBuffer {
    pub fn new(size: u64) -> Self {
        static CONTEXT: Once = Once::new();
        let mut address = 0;
        // SAFETY: Each pointer is to a local of the type that the function writes.
        unsafe {
            CONTEXT.call_once(|| {
                assert_eq!(cuInit(0), 0);
                assert_eq!(cuCtxCreate_v2(&mut ptr::null_mut(), 0, 0), 0);
            });
            assert_eq!(cuMemAlloc_v2(&mut address, size as usize), 0);
        }
        Self { address, size }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        // SAFETY: `bytes` has that length, and libcuda checks the GPU's side.
        let result = unsafe { cuMemcpy(self.address + offset, bytes.as_ptr() as u64, bytes.len()) };
        assert_eq!(result, 0);
    }

    pub fn read(&self, offset: u64, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        let to = bytes.as_mut_ptr() as u64;
        // SAFETY: `bytes` has that length, and libcuda checks the GPU's side.
        let result = unsafe { cuMemcpy(to, self.address + offset, bytes.len()) };
        assert_eq!(result, 0);
        bytes
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        // SAFETY: The address is of a live allocation, which nothing uses after this.
        unsafe { cuMemFree_v2(self.address) };
    }
}
