// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each refusal has the right errno, is recorded with its cause, and leaves nothing held.

use crate::bindings::{sim_core_offer, SIM_DEVICE_NONE, SIM_DEVICE_NOT_PCI};
use crate::cuda::GpuBuffer;
use crate::module::{self, Record};
use crate::sim::{self, Knobs, DECLINED, ENOTSUPP, GPU, HEAP, MIB, PAGE};
use crate::verbs::Nic;
use libc::{E2BIG, EFAULT, EINVAL, EIO, ENODEV, ENOMEM, EOPNOTSUPP, EOVERFLOW, EPROTO};
use std::fmt::Debug;

fn loaded() -> GpuBuffer {
    module::load();
    GpuBuffer::new(2 * MIB)
}

/// Returns the record of the refusal.
#[track_caller]
fn refused<T: Debug>(result: Result<T, i32>, errno: i32, step: &str, cause: &str) -> Record {
    assert_eq!(result.unwrap_err(), errno, "{cause}");
    let record = module::failures().pop().unwrap();
    assert_eq!((&record["step"], &record["cause"]), (step, cause));
    assert!(module::status().number(&format!("cause.{cause}")) > 0);
    assert!(!record.explanation.is_empty());
    if cause == "not-gpu-memory" {
        assert_eq!(&record["outcome"], "declined");
    } else {
        assert_eq!(
            (&record["outcome"], record.number("errno")),
            ("failed", errno as u64)
        );
    }

    module::assert_idle();
    record
}

/// Each case turns one knob of the GPU driver, and has a program register good memory.
fn refused_with_knobs(cases: &[(&str, i32, i32, &str, &str)]) {
    let (gpu, nic, knobs) = (GpuBuffer::new(2 * MIB), Nic::open(), Knobs::save());
    for value in [0, 1] {
        module::unload_any().unwrap();
        module::load_with(&[&format!("persistent_api_support={value}")]).unwrap();
        // The driver maps only persistent pins.
        let cases = cases.iter().filter(|case| value == 1 || case.3 == "pin");
        for &(knob, value, errno, step, cause) in cases {
            sim::set(GPU, knob, value);
            refused(nic.register(gpu.address, gpu.size), errno, step, cause);
            knobs.restore().unwrap();
        }
        nic.register(gpu.address, gpu.size).unwrap();
    }
}

scenarios!(
    fn memory_that_is_not_the_gpus_is_left_to_other_clients() {
        let gpu = loaded();
        for (address, size) in [
            (PAGE, 1),
            (PAGE, MIB),
            (PAGE, 0),
            (PAGE, u64::MAX),
            (u64::MAX - 5, 1),
            (gpu.address - 1, PAGE),
        ] {
            refused(sim::offer(address, size), DECLINED, "pin", "not-gpu-memory");
        }
        refused(
            Nic::open().register(PAGE, MIB),
            EFAULT,
            "pin",
            "not-gpu-memory",
        );
        assert_eq!(module::status().number("failed"), 0);
    }

    fn a_full_bar1_reaches_the_program_as_enomem() {
        // With no room at all, not even the first page can be probed.
        refused_with_knobs(&[
            ("bar1_pages", 8, ENOMEM, "pin", "bar1-full"),
            ("bar1_pages", 0, ENOMEM, "pin", "bar1-full"),
        ]);
    }

    fn a_range_that_spans_allocations_is_recorded_as_such() {
        let (gpu, nic) = (loaded(), Nic::open());
        let (address, length) = (gpu.address + 5, gpu.size);
        let record = refused(
            nic.register(address, length),
            EINVAL,
            "pin",
            "spans-allocations",
        );
        assert_eq!(
            (record.number("address"), record.number("length")),
            (address, length)
        );
        assert_eq!(
            (record.number("pid"), &record["comm"]),
            (std::process::id().into(), "guest")
        );
    }

    fn empty_overflowing_and_overlong_ranges_are_refused() {
        let gpu = loaded();
        let (address, limit) = (gpu.address, module::status().number("max_region_bytes"));
        refused(sim::offer(address, 0), EINVAL, "pin", "empty-range");
        refused(
            sim::offer(address, u64::MAX),
            EOVERFLOW,
            "pin",
            "range-overflows",
        );
        refused(
            sim::offer(address, u64::MAX - address),
            EOVERFLOW,
            "pin",
            "range-overflows",
        );
        refused(
            sim::offer(address, limit + 1),
            E2BIG,
            "pin",
            "range-too-long",
        );
        refused(
            sim::offer(address, limit),
            EINVAL,
            "pin",
            "spans-allocations",
        );
    }

    fn a_device_that_is_not_on_pci_is_refused() {
        let gpu = loaded();
        for device in [SIM_DEVICE_NOT_PCI, SIM_DEVICE_NONE] {
            let template = sim_core_offer {
                device: device.into(),
                ..Default::default()
            };
            refused(
                sim::offer_as(template, gpu.address, gpu.size),
                ENODEV,
                "map",
                "not-pci",
            );
        }
    }

    fn tables_of_an_unknown_kind_are_refused() {
        refused_with_knobs(&[
            ("table_version", 0x7_0002, EPROTO, "pin", "table-version"),
            ("table_version", 0x1_0001, EPROTO, "pin", "table-version"),
            ("table_page_size", 2, EPROTO, "pin", "page-size"),
            ("table_entries_short", 1, EPROTO, "pin", "page-count"),
            ("mapping_version", 0x3_0003, EPROTO, "map", "table-version"),
            ("mapping_page_size", 9, EPROTO, "map", "page-size"),
            ("mapping_entries_short", 1, EPROTO, "map", "page-count"),
            ("mapping_skew", 4096, EPROTO, "map", "misaligned-dma"),
        ]);
        assert!(module::failures()[0]
            .explanation
            .ends_with("(found 0x70002)"));
    }

    fn the_drivers_errors_reach_the_program_as_errnos_that_it_knows() {
        refused_with_knobs(&[
            ("fail_get", ENOTSUPP, EOPNOTSUPP, "pin", "pin-unsupported"),
            ("fail_get", ENODEV, ENODEV, "pin", "driver-error"),
            ("fail_map", ENOTSUPP, EOPNOTSUPP, "map", "map-unsupported"),
            ("fail_map", ENOMEM, ENOMEM, "map", "driver-error"),
            ("fail_map", 4000, EIO, "map", "driver-error"),
        ]);
    }

    fn each_failed_allocation_is_a_refusal() {
        // One segment would need no scatterlist.
        sim::scatter_on_the_bus();
        module::load_persistent();
        let gpu = GpuBuffer::new(2 * MIB);
        let mut steps = Vec::new();
        // A fresh load for each, so that the allocation of the first region's table is among them.
        for nth in 1.. {
            sim::set(HEAP, "fail_nth", nth);
            let result = sim::offer(gpu.address, gpu.size);
            if sim::count(HEAP, "fail_nth") > 0 {
                result.unwrap();
                break;
            }
            let step = module::failures().pop().unwrap()["step"].to_owned();
            refused(result, ENOMEM, &step, "no-memory");
            steps.push(step);
            module::unload().unwrap();
            assert_eq!(sim::count(HEAP, "blocks"), 0);
            module::load_persistent();
        }
        assert_eq!(steps, ["pin", "pin", "pin", "map"]);
    }
);
