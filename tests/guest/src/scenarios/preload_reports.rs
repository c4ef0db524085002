// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the preload library says when it cannot register a GPU pointer.

use super::preload::{assert_says, LOG, ROUTE};
use crate::cuda::GpuBuffer;
use crate::dma_buf::DEVICE;
use crate::sim::{self, GPU, MIB};
use crate::verbs::Nic;
use crate::{module, perftest, process};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::{env, fs, iter};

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

scenarios!(
    fn each_cause_goes_to_the_system_log_once_unless_the_log_is_off() {
        let (log, nic, gpu) = (SystemLog::open(), Nic::open(), GpuBuffer::new(2 * MIB));
        let fail = |offset| {
            assert_eq!(
                nic.register(gpu.address + offset, 9).unwrap_err(),
                libc::EFAULT
            )
        };
        nic.register(4096, 4096).unwrap_err();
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
        let error = fs::File::create("/stderr").unwrap();
        process::set_limit(libc::RLIMIT_NOFILE, 64);
        // SAFETY: Both descriptors are open, and standard error is put back.
        let (saved, _) = unsafe { (libc::dup(2), libc::dup2(error.as_raw_fd(), 2)) };
        let files: Vec<_> = iter::from_fn(|| fs::File::open("/").ok()).collect();
        let result = nic.register(gpu.address, 9);
        drop(files);
        // SAFETY: As above.
        unsafe { libc::dup2(saved, 2) };

        assert_eq!(result.unwrap_err(), libc::EFAULT);
        let said = fs::read_to_string("/stderr").unwrap();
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
