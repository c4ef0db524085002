// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A build for another level of nv-p2p, or for the oldest core, works with no parameter.

use crate::cuda::GpuBuffer;
use crate::harness::setting;
use crate::log::Log;
use crate::race::Core;
use crate::sim::{self, GPU, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module, perftest};

scenarios!(
    fn both_ways_of_pinning_work_with_what_the_build_found() {
        let (oldest_core, callback_only) = (
            setting("VARIANT") == "ofed-4.9",
            setting("VARIANT") == "470",
        );
        if oldest_core {
            Core::A.select();
        }
        let mut log = Log::from_now();
        module::load();
        assert_eq!(
            log.module_lines()[0].contains("peerdirect_support=1 is assumed"),
            oldest_core
        );
        assert_eq!(&module::status()["pins"] == "callback", callback_only);

        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        for refuse_persistent in [0, 1] {
            sim::set(GPU, "refuse_persistent", refuse_persistent);
            perftest::run("ib_write_bw").unwrap();
            bytes::check_range(&nic, &gpu, PAGE + 4097..3 * PAGE + 13);
        }
        assert_eq!(
            nic.register(gpu.address, 2 * gpu.size).unwrap_err(),
            libc::EINVAL
        );
        nic.register(PAGE, PAGE).unwrap_err();
        assert_eq!(module::status().number("cause.not-gpu-memory"), 1);
    }

    /// From 580 the driver refuses some chipsets in its map, which a callback pin never reaches.
    fn a_driver_that_checks_the_chipset_is_asked_for_a_callback_pin_too() {
        module::load_with(&["persistent_api_support=0"]).unwrap();
        sim::set(GPU, "fail_map", sim::ENOTSUPP);
        let gpu = GpuBuffer::new(2 * MIB);
        let refusal = sim::offer(gpu.address, MIB).err();
        assert_eq!(
            refusal,
            (setting("VARIANT") == "580").then_some(libc::EOPNOTSUPP)
        );
        module::assert_idle();
    }

    fn a_table_of_the_other_major_version_is_refused() {
        module::load();
        sim::set(
            GPU,
            "table_version",
            if setting("VARIANT") == "580" {
                0x1_0002
            } else {
                0x2_0000
            },
        );
        let gpu = GpuBuffer::new(2 * MIB);
        assert_eq!(sim::offer(gpu.address, PAGE).unwrap_err(), libc::EPROTO);
    }
);
