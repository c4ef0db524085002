// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The second half of `make demo`.

use crate::cuda::GpuBuffer;
use crate::log::Log;
use crate::sim::{self, GPU, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module, perftest};

/// What the library says of a run that passes.
fn library_says() -> String {
    let log = perftest::run_with("ib_write_bw", &[("RS_PEERMEM_LOG", "1")]).unwrap();
    let line = log
        .lines()
        .find(|line| line.contains("registered by"))
        .expect(&log);
    line.split(", after").next().unwrap().into()
}

scenarios! {
    fn the_demo_goes_on_without_a_core() {
        let complaint = perftest::run_with("ib_write_bw", &[("LD_PRELOAD", "")]).unwrap_err();
        let complaint = complaint
            .lines()
            .find(|line| line.contains("MR"))
            .expect(&complaint);
        println!("1. Here too, ib_write_bw --use_cuda fails:\n     {complaint}");
        println!(
            "2. With librs_peermem_preload.so it passes:\n     {}",
            library_says()
        );

        let mut log = Log::from_now();
        module::load();
        println!(
            "3. modprobe rs_peermem:\n     {}",
            log.module_lines().concat()
        );
        sim::set(GPU, "refuse_export", 1);
        println!(
            "4. Now it also passes where CUDA exports no dma-buf:\n     {}",
            library_says()
        );

        let range = 3 * PAGE + 4097..MIB + 13;
        bytes::check_range(&Nic::open(), &GpuBuffer::new(2 * MIB), range.clone());
        println!(
            "5. By that route, {} unaligned bytes were right",
            range.count()
        );
    }
}
