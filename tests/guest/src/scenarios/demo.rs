// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make demo`: the main job, told as it happens.

use super::iommu::{assert_loses_writes, register_without_rs_peermem};
use super::pieces;
use crate::cuda::GpuBuffer;
use crate::log::Log;
use crate::perftest::{self, MESSAGES, MESSAGE_BYTES};
use crate::sim::{self, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module};
use std::io;

/// As PyTorch's `expandable_segments` has them.
const PIECES: [u64; 5] = [20 * MIB; 5];

scenarios!(
    fn the_demo_tells_its_story() {
        let complaint = perftest::run("ib_write_bw").unwrap_err();
        let complaint = complaint
            .lines()
            .find(|line| line.contains("MR"))
            .expect(&complaint);
        println!("1. Without the module, ib_write_bw --use_cuda fails:\n     {complaint}");

        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        assert_loses_writes(&nic, &gpu, &register_without_rs_peermem(&nic, &gpu));
        println!("2. nvidia-peermem registers the memory, and the IOMMU then blocks every write.");
        let tensor = GpuBuffer::in_pieces(&PIECES);
        let refusal = nic.register(tensor.address, tensor.size).unwrap_err();
        println!(
            "   It refuses a tensor of {} cuMemMap pieces: {}",
            PIECES.len(),
            io::Error::from_raw_os_error(refusal)
        );
        module::unload().unwrap();

        let mut log = Log::from_now();
        module::load();
        println!(
            "3. modprobe rs_peermem:\n     {}",
            log.module_lines().concat()
        );

        let before = sim::calls();
        perftest::run("ib_write_bw").unwrap();
        println!("4. The same ib_write_bw passes, with GPU memory at both ends:");
        println!(
            "     {MESSAGES} writes of {MESSAGE_BYTES} bytes; {} regions cost {} GPU driver calls",
            module::status().number("registered"),
            sim::calls_since(before).iter().sum::<u64>(),
        );

        let range = 3 * PAGE + 4097..MIB + 13;
        bytes::check_range(&nic, &gpu, range.clone());
        println!("5. perftest checks no data, so a second program does:");
        println!(
            "     {} unaligned bytes were right, and their neighbours untouched",
            range.count()
        );

        pieces::check_joins(&PIECES);
        println!(
            "     the tensor of {} pieces registered, and was right at each join",
            PIECES.len()
        );

        nic.register(gpu.address, 2 * gpu.size).unwrap_err();
        let failure = module::failures().pop().unwrap();
        println!(
            "6. It then registers too much, and {}/failures says why:",
            module::PROC
        );
        println!("     {}", failure.explanation.replace("; ", ";\n     "));
    }
);
