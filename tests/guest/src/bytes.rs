// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks that the NIC and the GPU see the same bytes.
//!
//! What the NIC wrote is read by the GPU's own copy, and the other way round. Reading back through
//! the NIC would prove nothing, as wrong addresses agree with themselves.

use crate::cuda::GpuBuffer;
use crate::sim::PAGE;
use crate::verbs::{Mr, Nic};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};

/// This much on either side of a transfer must stay as it was.
const MARGIN: u64 = 2 * PAGE;

/// Bytes that repeat no others of this process, or of any before it.
pub fn noise(len: u64) -> Vec<u8> {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let mut state = (u64::from(std::process::id()) << 32) | CALLS.fetch_add(1, Ordering::Relaxed);
    let mut bytes = vec![0; len.next_multiple_of(8) as usize];
    for word in bytes.chunks_exact_mut(8) {
        state = (state ^ (state >> 29))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .wrapping_add(1);
        word.copy_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(len as usize);
    bytes
}

/// Writes and reads each of `windows`, which are offsets into `gpu`, lie in `mr` and are far apart.
pub fn check(nic: &Nic, gpu: &GpuBuffer, mr: &Mr, windows: &[Range<u64>]) {
    check_with(
        gpu,
        windows,
        |offset, bytes| nic.write(mr, gpu.address + offset, bytes),
        |offset, len| nic.read(mr, gpu.address + offset, len),
    );
}

/// The same, for a device that does DMA at an offset into `gpu` by these two.
pub fn check_with(
    gpu: &GpuBuffer,
    windows: &[Range<u64>],
    write: impl Fn(u64, &[u8]),
    read: impl Fn(u64, u64) -> Vec<u8>,
) {
    // Every write comes before any check, which shows two windows that share memory.
    let mut expected = Vec::new();
    for window in windows {
        let start = window.start.saturating_sub(MARGIN);
        let mut image = noise(gpu.size.min(window.end + MARGIN) - start);
        gpu.write(start, &image);

        let payload = noise(window.end - window.start);
        write(window.start, &payload);
        image[(window.start - start) as usize..][..payload.len()].copy_from_slice(&payload);
        expected.push((start, image));
    }
    for (start, image) in expected {
        compare("write", start, &gpu.read(start, image.len() as u64), &image);
    }

    for window in windows {
        let payload = noise(window.end - window.start);
        gpu.write(window.start, &payload);
        let found = read(window.start, payload.len() as u64);
        compare("read", window.start, &found, &payload);
    }
}

/// Registers `range` of `gpu`, and checks all of it.
pub fn check_range(nic: &Nic, gpu: &GpuBuffer, range: Range<u64>) {
    let mr = nic
        .register(gpu.address + range.start, range.end - range.start)
        .unwrap();
    check(nic, gpu, &mr, &[range]);
}

/// What [`check`] says of `window`, where it must fail.
pub fn complaint(nic: &Nic, gpu: &GpuBuffer, mr: &Mr, window: Range<u64>) -> String {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| check(nic, gpu, mr, &[window])));
    *outcome.unwrap_err().downcast().unwrap()
}

fn compare(operation: &str, start: u64, found: &[u8], expected: &[u8]) {
    if found != expected {
        let index = found
            .iter()
            .zip(expected)
            .position(|(a, b)| a != b)
            .unwrap();
        panic!(
            "wrong byte at offset {:#x} after an RDMA {operation}",
            start + index as u64
        );
    }
}
