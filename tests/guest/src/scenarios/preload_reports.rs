// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the preload library says when a registration fails.

use super::preload::{assert_says, LOG, ROUTE};
use crate::cuda::GpuBuffer;
use crate::dma_buf::DEVICE;
use crate::sim::{self, GPU, MIB};
use crate::verbs::Nic;
use crate::{module, perftest, process};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::{env, fs, iter, panic};

const SOCKET: &str = "/dev/log";

struct SystemLog(UnixDatagram);

impl SystemLog {
    fn open() -> Self {
        let socket = UnixDatagram::bind(SOCKET).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    fn new_lines(&self) -> Vec<String> {
        let mut buffer = [0; 2000];
        iter::from_fn(|| {
            let len = self.0.recv(&mut buffer).ok()?;
            Some(String::from_utf8_lossy(&buffer[..len]).into())
        })
        .collect()
    }

    #[track_caller]
    fn expect_one(&self, phrases: &[&str]) {
        let lines = self.new_lines();
        assert_eq!(lines.len(), 1, "{lines:#?}");
        assert_says(&lines[0], phrases);
    }
}

impl Drop for SystemLog {
    fn drop(&mut self) {
        fs::remove_file(SOCKET).unwrap();
    }
}

fn standard_error_of(work: impl FnOnce()) -> String {
    let file = fs::File::create("/stderr").unwrap();
    // SAFETY: Both descriptors are open, and standard error is put back.
    let (saved, _) = unsafe { (libc::dup(2), libc::dup2(file.as_raw_fd(), 2)) };
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(work));
    // SAFETY: As above.
    unsafe { libc::dup2(saved, 2) };
    let said = fs::read_to_string("/stderr").unwrap();
    assert!(outcome.is_ok(), "{said}");
    said
}

scenarios!(
    fn each_failure_of_the_programs_own_dma_buf_is_explained_and_a_probe_is_not() {
        let (log, nic, gpu) = (SystemLog::open(), Nic::open(), GpuBuffer::new(20 * MIB));
        let (buffer, other_file) = (gpu.export(), fs::File::open("/").unwrap());
        let errno = |fd, skew, len| nic.register_descriptor(fd, gpu.address + skew, len).err();
        let fd = buffer.as_raw_fd();
        assert_eq!(
            [errno(fd, 0, MIB), errno(-1, 0, 0)],
            [None, Some(libc::EBADF)]
        );
        assert_eq!(log.new_lines(), [""; 0]);

        assert_eq!(
            [100, 101].map(|size| errno(fd, 0, size * MIB)),
            [Some(libc::EINVAL); 2]
        );
        log.expect_one(&[
            "the dma-buf is 20 MiB and the MR asks for 100 MiB; export the whole range",
        ]);
        assert_eq!(errno(fd, 77, MIB), Some(libc::EINVAL));
        log.expect_one(&["the iova is 77 bytes into its page and the offset is 0"]);
        assert_eq!(
            [errno(999, 0, MIB), errno(other_file.as_raw_fd(), 0, MIB)],
            [Some(libc::EBADF), Some(libc::EINVAL)]
        );
        log.expect_one(&["descriptor 999 is not an open dma-buf"]);
        sim::set(GPU, "refuse_export_map", 1);
        assert_eq!(errno(fd, 0, MIB), Some(sim::ENOTSUPP));
        log.expect_one(&["error 524 means that the GPU driver refused this NIC"]);
    }

    fn each_failure_of_host_memory_is_explained_or_says_what_was_ruled_out() {
        const REMOTE_WRITE: u32 = 2;
        const ON_DEMAND: u32 = 64;
        const UNKNOWN_FLAG: u32 = 1 << 15;
        let (log, nic, host) = (SystemLog::open(), Nic::open(), vec![0u8; 8 * MIB as usize]);
        let address = (host.as_ptr() as u64).next_multiple_of(4096);
        for (access, errno, phrase) in [
            (
                REMOTE_WRITE,
                libc::EINVAL,
                "need IBV_ACCESS_LOCAL_WRITE too",
            ),
            (
                ON_DEMAND,
                libc::EOPNOTSUPP,
                "the NIC lacks IBV_ACCESS_ON_DEMAND",
            ),
            (
                UNKNOWN_FLAG,
                libc::EINVAL,
                "not known; ruled out: the pointer, ulimit -l, the length",
            ),
        ] {
            assert_eq!(nic.register_for(access, address, MIB).unwrap_err(), errno);
            log.expect_one(&[phrase]);
        }
        assert_eq!(nic.register(4096, 4096).unwrap_err(), libc::EFAULT);
        log.expect_one(&["neither GPU memory", "check the pointer"]);

        process::set_limit(libc::RLIMIT_MEMLOCK, 4 * MIB);
        process::drop_capabilities();
        let _mr = nic.register(address, 2 * MIB).unwrap();
        assert_eq!(nic.register(address, 6 * MIB).unwrap_err(), libc::ENOMEM);
        log.expect_one(&[
            "ulimit -l is 4 MiB, the process has pinned 2 MiB, and the MR needs 6 MiB",
        ]);
    }

    fn without_a_system_log_each_cause_goes_to_standard_error_once_unless_the_log_is_off() {
        let nic = Nic::open();
        let said =
            || standard_error_of(|| (1..4).for_each(|page| _ = nic.register(page * 4096, 9)));
        env::set_var(LOG.0, "0");
        assert_eq!(said(), "");
        env::remove_var(LOG.0);
        let [first, second] = [said(), said()];
        assert_eq!((first.lines().count(), &*second), (1, ""));
        assert_says(&first, &["9 bytes at 0x1000: failed with Bad address"]);
    }

    fn each_cause_goes_to_the_system_log_once_unless_the_log_is_off() {
        let (log, nic, gpu) = (SystemLog::open(), Nic::open(), GpuBuffer::new(2 * MIB));
        let fail = |offset| {
            assert_eq!(
                nic.register(gpu.address + offset, 9).unwrap_err(),
                libc::EFAULT
            )
        };
        nic.register(gpu.address, 9).unwrap();
        sim::set(GPU, "refuse_export", 1);
        for off in ["0", "Off"] {
            env::set_var(LOG.0, off);
            fail(0);
        }
        assert_eq!(log.new_lines(), [""; 0]);

        env::remove_var(LOG.0);
        [0, 77, MIB].into_iter().for_each(fail);
        log.expect_one(&[
            &format!("<12>rs_peermem[{}]: ", std::process::id()),
            &format!("9 bytes at {:#x}: failed with Bad address", gpu.address),
            "exports no dma-buf",
            "load rs_peermem",
        ]);
        env::set_var(ROUTE, "cuda");
        [0, 77].into_iter().for_each(fail);
        log.expect_one(&["exports no dma-buf"]);
    }

    fn a_missing_device_is_not_blamed_on_the_module() {
        module::load();
        env::set_var(ROUTE, "module");
        let (log, nic, gpu) = (SystemLog::open(), Nic::open(), GpuBuffer::new(2 * MIB));
        fs::rename(DEVICE, "/dev/hidden").unwrap();
        let result = nic.register(gpu.address, 9);
        fs::rename("/dev/hidden", DEVICE).unwrap();
        assert_eq!(result.unwrap_err(), libc::EFAULT);
        log.expect_one(&["rs_peermem is loaded, so give this container or job the host's device"]);
    }

    /// There is no descriptor for the system log either, so the advice goes to standard error.
    fn a_full_descriptor_table_is_named_by_each_route() {
        module::load();
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        process::set_limit(libc::RLIMIT_NOFILE, 64);
        let said = standard_error_of(|| {
            let _files: Vec<_> = iter::from_fn(|| fs::File::open("/").ok()).collect();
            assert_eq!(nic.register(gpu.address, 9).unwrap_err(), libc::EFAULT);
        });
        assert_eq!(said.matches("so raise ulimit -n").count(), 2, "{said}");
        assert!(!said.contains("load rs_peermem"), "{said}");
        nic.register(gpu.address, 9).unwrap();
    }

    fn a_mistaken_route_is_named_even_with_the_log_off() {
        let with_route = |route| perftest::run_with("ib_write_bw", &[(ROUTE, route), (LOG.0, "0")]);
        assert_says(
            &with_route("gpu").unwrap_err(),
            &[r#"RS_PEERMEM_ROUTE is "gpu"; set it to auto, cuda or module"#],
        );
        with_route(" CUDA").unwrap();
    }
);
