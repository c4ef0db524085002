// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The refusals that need what the kernel of `make stress` lacks: kprobes and 32-bit calls.

use super::export_refusals::assert_refused;
use crate::cuda::GpuBuffer;
use crate::dma_buf::{export, Import, DEVICE, EXPORT};
use crate::sim::{self, HEAP, MIB, PAGE};
use crate::{module, process};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr;

/// The ioctl by the 32-bit system call, with its argument below 4 GiB.
fn export_as_32_bit(words: [u64; 3]) -> i32 {
    const IOCTL: i32 = 54;
    let (device, mut result) = (File::open(DEVICE).unwrap(), IOCTL);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
    // SAFETY: The mapping is new and large enough. The call changes only the registers named.
    unsafe {
        let low = libc::mmap(ptr::null_mut(), 4096, libc::PROT_WRITE, flags, -1, 0);
        assert_ne!(low, libc::MAP_FAILED);
        low.cast::<[u64; 3]>().write(words);
        std::arch::asm!(
            "xchg rsi, rbx", "int 0x80", "xchg rsi, rbx",
            inout("eax") result, in("rsi") device.as_raw_fd(), in("ecx") EXPORT, in("rdx") low,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    result
}

scenarios!(
    fn a_32_bit_caller_gets_an_errno() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        assert_eq!(export_as_32_bit([gpu.address, PAGE, 0]), -libc::ENOTTY);
        module::assert_idle();
    }

    fn each_failed_allocation_of_a_load_or_an_export_leaves_nothing() {
        let gpu = GpuBuffer::new(2 * MIB);
        for nth in 1.. {
            sim::set(HEAP, "fail_nth", nth);
            if module::load_with(&[]).is_err() {
                assert!(!Path::new(DEVICE).exists() && sim::count(HEAP, "blocks") == 0);
                continue;
            }
            let result = export(gpu.address, MIB).and_then(|buffer| Import::new(&buffer));
            if sim::count(HEAP, "fail_nth") > 0 {
                result.unwrap();
                return assert!(nth > 18, "only {nth} allocations were seen");
            }
            assert_refused(result, libc::ENOMEM, "no-memory");
            assert_eq!(process::pinned_bytes(), 0);
            module::assert_idle();
            module::unload().unwrap();
        }
    }
);
