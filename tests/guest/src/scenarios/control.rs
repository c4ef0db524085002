// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks on the rig itself, which need the open GPU driver.

use crate::cuda::GpuBuffer;
use crate::harness::command;
use crate::sim::{self, GPU, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module, perftest};

scenarios!(
    fn nvidia_peermem_passes_perftest_and_moves_the_right_bytes() {
        module::load_control();
        for program in ["ib_write_bw", "ib_read_bw", "ib_send_bw"] {
            perftest::run(program).unwrap();
        }
        sim::set(GPU, "run_pages", 3);
        bytes::check_range(
            &Nic::open(),
            &GpuBuffer::new(2 * MIB),
            3 * PAGE + 4097..MIB + 13,
        );
    }

    fn nvidia_peermem_refuses_a_range_over_two_pieces() {
        module::load_control();
        let (nic, gpu) = (Nic::open(), GpuBuffer::in_pieces(&[2 * MIB; 2]));
        assert_eq!(
            nic.register(gpu.address + MIB, 2 * MIB).unwrap_err(),
            libc::EFAULT
        );
        bytes::check_range(&nic, &gpu, 2 * MIB..2 * MIB + 5000);
    }

    fn libcuda_answers_as_a_real_one_does() {
        let recorded = include_str!("../../../sim/libcuda/facts.txt");
        assert_eq!(command("cuda-facts", &[]).unwrap(), recorded);
        let recorded = include_str!("../../../sim/libcuda/application_facts.txt");
        assert_eq!(command("application-facts", &[]).unwrap(), recorded);
        let recorded = include_str!("../../../sim/libcuda/vmm_facts.txt");
        assert_eq!(command("vmm-facts", &[]).unwrap(), recorded);
    }

    fn the_byte_check_notices_addresses_that_are_off_by_a_page() {
        module::load_persistent();
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        sim::map_runs(true);
        sim::set(GPU, "mapping_skew", PAGE);
        let mr = nic.register(gpu.address, gpu.size).unwrap();

        let complaint = bytes::complaint(&nic, &gpu, &mr, 4 * PAGE..5 * PAGE);
        assert!(
            complaint.starts_with("wrong byte at offset 0x4000"),
            "{complaint}"
        );
    }
);
