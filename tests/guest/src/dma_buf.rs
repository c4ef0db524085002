// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `/dev/rs_peermem`, and the importer that has no NIC. Each error is an errno.

use crate::bindings::{self, rs_peermem_export, sim_importer_request, sim_segment};
use crate::sim::{self, errno, IMPORTER};
use std::ffi::c_void;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsRawFd, FromRawFd};

pub const DEVICE: &str = "/dev/rs_peermem";
pub const EXPORT: u32 = bindings::sim_export_command;

/// The export's number, for an argument of another size.
pub fn export_of_size(size: u32) -> u32 {
    (EXPORT & !(0x3fff << 16)) | (size << 16)
}

/// Any command, with any argument.
pub fn ioctl(command: u32, argument: *const c_void) -> Result<File, i32> {
    let device = File::open(DEVICE).unwrap();
    // SAFETY: The device writes nothing, and what it returns is a new descriptor.
    unsafe {
        match libc::ioctl(device.as_raw_fd(), command.into(), argument) {
            -1 => Err(errno()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

pub fn export(address: u64, length: u64) -> Result<File, i32> {
    let request = rs_peermem_export {
        address,
        length,
        flags: 0,
    };
    ioctl(EXPORT, (&raw const request).cast())
}

pub fn size(mut buffer: &File) -> u64 {
    buffer.seek(SeekFrom::End(0)).unwrap()
}

/// Runs `check` with the importer pinned, and then dynamic.
pub fn with_each_importer(check: impl Fn()) {
    for dynamic in [0, 1] {
        sim::set(IMPORTER, "dynamic", dynamic);
        check();
    }
}

/// A dma-buf in the hands of the importer, for as long as this lives.
#[derive(Debug)]
pub struct Import(File);

impl Import {
    /// All of `buffer`, through the RDMA core.
    pub fn new(buffer: &File) -> Result<Self, i32> {
        let import = Self(File::open("/dev/sim_importer").unwrap());
        let request = sim_importer_request {
            fd: buffer.as_raw_fd() as u64,
            size: size(buffer),
            ..Default::default()
        };
        import
            .call(bindings::SIM_IMPORTER_IMPORT, request)
            .map(|_| import)
    }

    /// As the kind of importer that `template` describes. Also returns the first few segments.
    pub fn attach(
        buffer: &File,
        template: sim_importer_request,
    ) -> Result<(Self, Vec<sim_segment>), i32> {
        let import = Self(File::open("/dev/sim_importer").unwrap());
        let mut segments = vec![sim_segment::default(); 16];
        let request = sim_importer_request {
            fd: buffer.as_raw_fd() as u64,
            size: segments.len() as u64,
            data: segments.as_mut_ptr() as u64,
            ..template
        };
        segments.truncate(import.call(bindings::SIM_IMPORTER_ATTACH, request)?);
        Ok((import, segments))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        self.copy(bindings::SIM_IMPORTER_WRITE, offset, &mut bytes.to_vec());
    }

    pub fn read(&self, offset: u64, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.copy(bindings::SIM_IMPORTER_READ, offset, &mut bytes);
        bytes
    }

    fn copy(&self, command: u32, offset: u64, bytes: &mut [u8]) {
        let request = sim_importer_request {
            offset,
            size: bytes.len() as u64,
            data: bytes.as_mut_ptr() as u64,
            ..Default::default()
        };
        self.call(command, request).unwrap();
    }

    fn call(&self, command: u32, request: sim_importer_request) -> Result<usize, i32> {
        // SAFETY: The argument is the one that these ioctls take, and names a buffer of its size.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), command.into(), &request) };
        usize::try_from(result).map_err(|_| errno())
    }
}
