// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPU memory at an address of the scenario's choosing, and regions of it on either backend.

use crate::bindings::{self, sim_gpu_range};
use crate::bytes::noise;
use crate::dma_buf::{self, Import};
use crate::harness::setting;
use crate::sim::{self, MIB};
use std::fs::File;
use std::os::fd::AsRawFd;

/// The same in every process.
pub const ADDRESS: u64 = 0x6000_0000_0000;
/// The least whose pin is shared.
pub const SIZE: u64 = 256 * MIB;

/// The GPU's device, without libcuda. Closing it frees its memory. Offsets are from [`ADDRESS`].
pub struct Gpu(File);

impl Gpu {
    /// Allocates [`SIZE`] bytes.
    pub fn new() -> Self {
        Self::in_pieces(1, SIZE)
    }

    pub fn in_pieces(count: u64, size: u64) -> Self {
        let gpu = Self(File::open("/dev/sim_gpu").unwrap());
        (0..count).for_each(|index| gpu.allocate(index * size, size));
        gpu
    }

    pub fn allocate(&self, offset: u64, size: u64) {
        self.call(bindings::SIM_GPU_ALLOCATE, offset, size, &mut []);
    }

    /// Allocates the memory of the allocation at `of` once more.
    pub fn alias(&self, offset: u64, of: u64) {
        self.try_call(bindings::SIM_GPU_ALIAS, offset, 1, ADDRESS + of)
            .unwrap();
    }

    pub fn free(&self, offset: u64) {
        self.call(bindings::SIM_GPU_FREE, offset, 0, &mut []);
    }

    pub fn reallocate(&self) {
        self.free(0);
        self.allocate(0, SIZE);
    }

    /// Unmaps all of the allocation but this part.
    pub fn shorten(&self, offset: u64, size: u64) {
        self.call(bindings::SIM_GPU_SHORTEN, offset, size, &mut []);
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        let size = bytes.len() as u64;
        self.call(bindings::SIM_GPU_COPY_IN, offset, size, &mut bytes.to_vec());
    }

    pub fn read(&self, offset: u64, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.call(bindings::SIM_GPU_COPY_OUT, offset, len, &mut bytes);
        bytes
    }

    /// Has the GPU driver attach to `buffer`, with the RM lock held. The error is an errno.
    pub fn import(&self, buffer: &File) -> Result<(), i32> {
        self.try_call(bindings::SIM_GPU_IMPORT, 0, 0, buffer.as_raw_fd() as u64)
    }

    fn call(&self, command: u32, offset: u64, size: u64, host: &mut [u8]) {
        let host = host.as_mut_ptr() as u64;
        self.try_call(command, offset, size, host).unwrap();
    }

    fn try_call(&self, command: u32, offset: u64, size: u64, host: u64) -> Result<(), i32> {
        let range = sim_gpu_range {
            address: ADDRESS + offset,
            size,
            host,
        };
        // SAFETY: The argument is the one that these ioctls take. For a copy, it names that many
        // bytes.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), command.into(), &range) } {
            0 => Ok(()),
            _ => Err(sim::errno()),
        }
    }
}

/// A range that a device reaches by DMA.
#[derive(Debug)]
pub enum Region {
    Peer(sim::Region),
    Imported(Import),
}

impl Region {
    /// From [`ADDRESS`] on. The error is an errno.
    pub fn new(size: u64) -> Result<Self, i32> {
        Self::at(ADDRESS, size)
    }

    pub fn at(address: u64, size: u64) -> Result<Self, i32> {
        match &*setting("BACKEND") {
            "dma-buf" => Import::new(&dma_buf::export(address, size)?).map(Self::Imported),
            _ => sim::offer(address, size).map(Self::Peer),
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        match self {
            Self::Peer(region) => region.write(offset, bytes),
            Self::Imported(import) => import.write(offset, bytes),
        }
    }

    pub fn read(&self, offset: u64, len: u64) -> Vec<u8> {
        match self {
            Self::Peer(region) => region.read(offset, len),
            Self::Imported(import) => import.read(offset, len),
        }
    }

    /// Checks, in both directions, that the region is what `gpu` has at its addresses now.
    #[track_caller]
    pub fn assert_is_current(&self, gpu: &Gpu) {
        for offset in [0, SIZE / 2, SIZE - 64] {
            let (written, read) = (noise(64), noise(64));
            self.write(offset, &written);
            assert_eq!(gpu.read(offset, 64), written, "a write at {offset:#x}");
            gpu.write(offset, &read);
            assert_eq!(self.read(offset, 64), read, "a read at {offset:#x}");
        }
    }
}
