// SPDX-License-Identifier: GPL-2.0 OR MIT

//! For `make matrix`, in a system that systemd has booted. Nothing here loads rs_peermem.

use crate::cuda::GpuBuffer;
use crate::harness::{command, setting};
use crate::{bytes, module, perftest, race, sim};
use std::path::Path;

const PRELOAD: &str = "/usr/lib/rs-peermem/librs_peermem_preload.so";

scenarios!(
    fn a_boot_ends_as_the_step_expects() {
        let journal = command("journalctl", &["--boot", "--unit=rs-peermem"]).unwrap();
        assert!(
            !journal.contains("building the"),
            "the module was not ready"
        );
        let environment: &[_] = match &*setting("BACKEND") {
            "none" => {
                assert!(!Path::new(module::PROC).exists());
                let has_a_finding = journal.contains("error[") || journal.contains("No entries");
                return assert!(journal.contains(&setting("REASON")) && has_a_finding);
            }
            "nvidia-peermem" => {
                command("modprobe", &["--first-time", "nvidia-peermem"]).unwrap();
                assert!(Path::new("/sys/module/nvidia_peermem").exists());
                assert!(!Path::new(module::PROC).exists());
                return perftest::run("ib_write_bw").unwrap();
            }
            "nvidias-by-the-unit" => {
                assert!(
                    journal.contains(&setting("REASON"))
                        && journal.contains("NVIDIA's nvidia-peermem")
                );
                assert!(!Path::new(module::PROC).exists());
                return perftest::run("ib_write_bw").unwrap();
            }
            "dma-buf" => &[("LD_PRELOAD", PRELOAD), ("RS_PEERMEM_ROUTE", "module")],
            _ => &[],
        };
        assert_eq!(module::status()["backends"], setting("BACKEND"));
        if setting("NIC") == "no" {
            let (gpu, range) = (GpuBuffer::new(2 * sim::MIB), 0..sim::MIB);
            let region = sim::offer(gpu.address, sim::MIB).unwrap();
            let write = |offset, bytes: &[u8]| region.write(offset, bytes);
            bytes::check_with(&gpu, &[range], write, |offset, len| {
                region.read(offset, len)
            });
            return assert_eq!(module::status().number("registered"), 1);
        }
        perftest::run_with("ib_write_bw", environment).unwrap();
        assert_eq!(module::status().number("registered"), 2);

        assert!(journal.contains(&setting("REASON")));
        // What a forced restart of OFED does to the client
        let restart = "rdma link delete rxe0; rmmod nvidia_peermem rdma_rxe sim_core
                       rmmod sim_importer ib_uverbs; modprobe ib_uverbs";
        if setting("BACKEND") == "peer-memory" {
            command("sh", &["-ec", restart]).unwrap();
            race::wait_until("the client is loaded again", || {
                Path::new(module::PROC).exists()
            });
        }
    }
);
