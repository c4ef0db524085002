// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The second half of `make demo`.

use super::preload::LOG;
use crate::cuda::GpuBuffer;
use crate::log::Log;
use crate::sim::{MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module, perftest};

scenarios!(
    fn the_demo_goes_on_without_a_core() {
        let complaint = perftest::run_with("ib_write_bw", &[("LD_PRELOAD", "")]).unwrap_err();
        let complaint = complaint
            .lines()
            .find(|line| line.contains("MR"))
            .expect(&complaint);
        println!("1. Here too, ib_write_bw --use_cuda fails:\n     {complaint}");
        let complaint = perftest::run_with("ib_write_bw", &[LOG]).unwrap_err();
        let (_, cause) = complaint.split_once("route cuda: ").expect(&complaint);
        println!(
            "2. librs_peermem_preload.so will not use CUDA's own dma-buf on this host:\n     {}",
            cause.split(';').next().unwrap()
        );

        let mut log = Log::from_now();
        module::load();
        println!(
            "3. modprobe rs_peermem:\n     {}",
            log.module_lines().concat()
        );
        let said = perftest::run_with("ib_write_bw", &[LOG]).unwrap();
        let line = said.lines().find(|line| line.contains("registered by"));
        println!(
            "4. With the library, ib_write_bw now passes:\n     {}",
            line.expect(&said)
        );

        let range = 3 * PAGE + 4097..MIB + 13;
        bytes::check_range(&Nic::open(), &GpuBuffer::new(2 * MIB), range.clone());
        println!(
            "5. By that route, {} unaligned bytes were right",
            range.count()
        );
    }
);
