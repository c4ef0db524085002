// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `/dev/rs_peermem` and its dma-bufs refuse.

use crate::bindings::{sim_importer_request, SIM_DEVICE_NOT_PCI};
use crate::cuda::GpuBuffer;
use crate::dma_buf::{self, export, export_of_size, ioctl, Import, EXPORT};
use crate::process::{self, as_user, set_limit};
use crate::sim::{self, host_page, GIB, GPU, MIB, PAGE};
use crate::{child, module};
use std::fmt::Debug;
use std::fs::File;
use std::ptr;

#[track_caller]
pub fn assert_refused(result: Result<impl Debug, i32>, errno: i32, cause: &str) {
    assert_eq!(result.unwrap_err(), errno, "{cause}");
    let last = module::failures().pop().unwrap();
    let found = (&last["outcome"], &last["cause"], last.number("errno"));
    assert_eq!(found, ("failed", cause, errno as u64));
}

/// An argument of `words`, said to be `size` bytes long.
fn export_words(words: &[u64], size: u32) -> Result<File, i32> {
    ioctl(export_of_size(size), words.as_ptr().cast())
}

scenarios!(
    fn a_bad_argument_is_refused_before_the_driver_is_called() {
        module::load();
        let (gpu, before) = (GpuBuffer::new(2 * MIB), sim::calls());
        let at = gpu.address;
        for pointer in [0, at, u64::MAX - 7, 0xffff_8880_0000_0000] {
            assert_refused(
                ioctl(EXPORT, pointer as *const _),
                libc::EFAULT,
                "bad-argument",
            );
        }
        assert_refused(
            export_words(&[at, PAGE, 0], 16),
            libc::EINVAL,
            "short-argument",
        );
        assert_refused(
            export_words(&[at, PAGE, 0, 1], 32),
            libc::E2BIG,
            "unknown-fields",
        );
        for flag in [1, 1 << 63] {
            assert_refused(
                export_words(&[at, PAGE, flag], 24),
                libc::EINVAL,
                "unknown-flags",
            );
        }
        assert_refused(export(at, 0), libc::EINVAL, "empty-range");
        assert_refused(export(at + 1, PAGE), libc::EINVAL, "misaligned-range");
        assert_refused(export(at, PAGE + 1), libc::EINVAL, "misaligned-range");
        assert_refused(
            export(at, host_page().wrapping_neg()),
            libc::EOVERFLOW,
            "range-overflows",
        );
        assert_refused(export(at, 2049 * GIB), libc::E2BIG, "range-too-long");
        assert_eq!(ioctl(EXPORT + 1, ptr::null()).unwrap_err(), libc::ENOTTY);
        assert_eq!(
            (sim::calls_since(before), process::pinned_bytes()),
            ([0; 4], 0)
        );
    }

    fn a_longer_argument_is_taken_if_the_rest_is_zero() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let buffer = export_words(&[gpu.address, PAGE, 0, 0, 0], 40).unwrap();
        assert_eq!(dma_buf::size(&buffer), PAGE);
    }

    fn a_caller_exports_only_its_own_gpu_memory() {
        module::load();
        let (gpu, host) = (GpuBuffer::new(2 * MIB), vec![0u8; MIB as usize]);
        let in_host = (host.as_ptr() as u64).next_multiple_of(PAGE);
        assert_refused(export(in_host, PAGE), libc::EFAULT, "not-gpu-memory");
        assert_refused(
            export(gpu.address, 2 * gpu.size),
            libc::EINVAL,
            "spans-allocations",
        );

        let stranger = child::in_role("export")
            .env("ADDRESS", gpu.address.to_string())
            .status();
        assert_eq!(stranger.unwrap().code(), Some(libc::EFAULT));
        assert_eq!(process::pinned_bytes(), 0);
    }

    fn one_range_is_exported_until_the_memlock_limit_refuses_it() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let as_nobody = |length| as_user(1000, || export(gpu.address, length));
        set_limit(libc::RLIMIT_MEMLOCK, 10 * MIB);
        let mut held: Vec<File> = std::iter::from_fn(|| as_nobody(MIB).ok())
            .take(99)
            .collect();
        assert_eq!((held.len(), process::pinned_bytes()), (10, 10 * MIB));

        let before = sim::calls();
        assert_refused(as_nobody(host_page()), libc::ENOMEM, "memlock-exceeded");
        assert_refused(as_nobody(1024 * GIB), libc::ENOMEM, "memlock-exceeded");
        assert_eq!(sim::calls_since(before), [0; 4]);
        held.pop();
        held.push(as_nobody(MIB).unwrap());

        set_limit(libc::RLIMIT_MEMLOCK, 0);
        assert_refused(as_nobody(host_page()), libc::EPERM, "memlock-zero");
        held.push(export(gpu.address, MIB).expect("CAP_IPC_LOCK has no limit"));
        assert_eq!(process::pinned_bytes(), 11 * MIB);
    }

    fn an_importer_that_cannot_reach_the_gpu_is_refused() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let buffer = export(gpu.address, gpu.size).unwrap();
        let attach = |device, no_peer_to_peer| {
            let template = sim_importer_request {
                device,
                no_peer_to_peer,
                ..Default::default()
            };
            Import::attach(&buffer, template)
        };
        assert_refused(
            attach(SIM_DEVICE_NOT_PCI.into(), 0),
            libc::ENODEV,
            "not-pci",
        );
        assert_refused(attach(0, 1), libc::EOPNOTSUPP, "no-peer-to-peer");
        assert_eq!(sim::count(GPU, "mappings"), 0);
        attach(0, 0).unwrap();
    }

    fn each_failure_of_the_driver_has_its_cause_and_leaves_nothing() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let failures = [
            ("refuse_persistent", 1, libc::EOPNOTSUPP, "pin-unsupported"),
            ("bar1_pages", 4, libc::ENOMEM, "bar1-full"),
            (
                "fail_map",
                sim::ENOTSUPP,
                libc::EOPNOTSUPP,
                "map-unsupported",
            ),
        ];
        // The real driver cannot be made to falsify a mapping.
        let falsehoods = [
            ("mapping_skew", 4096, libc::EPROTO, "misaligned-dma"),
            ("mapping_entries_short", 1, libc::EPROTO, "page-count"),
        ];
        let falsehoods = falsehoods.into_iter().filter(|_| !sim::is_real_driver());
        for (knob, value, errno, cause) in failures.into_iter().chain(falsehoods) {
            let knobs = sim::Knobs::save();
            sim::set(GPU, knob, value);
            let result = export(gpu.address, MIB).and_then(|buffer| Import::new(&buffer));
            assert_refused(result, errno, cause);
            knobs.restore().unwrap();
            module::assert_idle();
        }
    }

    fn a_full_table_of_descriptors_leaves_nothing() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        set_limit(libc::RLIMIT_NOFILE, 32);
        let mut files: Vec<File> = std::iter::from_fn(|| File::open("/").ok()).collect();
        files.pop();
        let result = export(gpu.address, PAGE);
        files.clear();
        assert_refused(result, libc::EMFILE, "no-descriptor");
        assert_eq!(process::pinned_bytes(), 0);
        module::assert_idle();
    }

    fn random_ioctls_leave_nothing_held() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        let (files, mut state) = (process::open_files(), 0x7273_706d_u64);
        let mut random = || {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            state.rotate_left(32)
        };
        let (mut held, mut made, mut errnos) = (Vec::new(), 0, std::collections::BTreeSet::new());
        set_limit(libc::RLIMIT_MEMLOCK, 8 * MIB);
        for _ in 0..3000 {
            // Each part is mostly good, so that the later checks are reached.
            let mut part = |good: fn(u64) -> u64| match (random() % 8, random()) {
                (0, wild) => wild >> (wild % 64),
                (_, any) => good(any),
            };
            let offset = part(|any| any % 600 * host_page());
            let (address, length) = (
                gpu.address.wrapping_add(offset),
                part(|any| any % 300 * host_page()),
            );
            let mut words = [0; 2048];
            words[..4].copy_from_slice(&[address, length, part(|_| 0), part(|_| 0)]);
            let size = part(|any| 24 + any % 2 * 8) as u32 % 0x4000;
            match as_user(1000, || export_words(&words, size)) {
                Ok(buffer) => {
                    assert_eq!(dma_buf::size(&buffer), length);
                    made += 1;
                    Import::new(&buffer).unwrap();
                    held.push((buffer, length));
                }
                Err(errno) => _ = errnos.insert(errno),
            }
            if random() % 4 == 0 && !held.is_empty() {
                held.swap_remove(random() as usize % held.len());
            }
        }
        assert_eq!(
            process::pinned_bytes(),
            held.iter().map(|(_, length)| length).sum()
        );
        drop(held);
        assert!(made > 300, "only {made} succeeded");
        let expected = [libc::E2BIG, libc::ENOMEM, libc::EFAULT, libc::EINVAL];
        assert!(
            expected.iter().all(|errno| errnos.contains(errno)),
            "{errnos:?}"
        );
        assert_eq!(module::status().number("failed"), 3000 - made);
        assert_eq!((process::pinned_bytes(), process::open_files()), (0, files));
        module::assert_idle();
    }
);
