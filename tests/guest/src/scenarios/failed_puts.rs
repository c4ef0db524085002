// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A persistent put that fails, with either backend.

use crate::cuda::GpuBuffer;
use crate::harness::{command, expect_failed_puts, setting};
use crate::log::Log;
use crate::sim::{self, GPU, MIB};
use crate::{child, module};

scenarios!(
    /// The driver drops the pin's reference to the GPU in each call, whatever it returns.
    fn a_failed_persistent_put_is_recorded_and_never_repeated() {
        let mut log = Log::from_now();
        module::load_persistent();
        let gpu = GpuBuffer::new(2 * MIB);
        for errno in [libc::ENOMEM, libc::EIO] {
            let (region, before) = (module::pin(&gpu), sim::calls());
            sim::set(GPU, "fail_put", errno);
            sim::set(GPU, "fail_count", 1);
            drop(region);
            assert_eq!(sim::calls_since(before)[3], 1, "puts after errno {errno}");
            assert_eq!(sim::count(GPU, "gpu_references"), 1, "this process has one");

            let failure = module::failures().pop().unwrap();
            assert_eq!(
                (&failure["step"], &failure["cause"], failure.number("errno")),
                ("unpin", "driver-error", errno as u64)
            );
        }
        let regions = module::regions();
        assert!(regions.iter().all(|region| &region["state"] == "orphaned"));
        assert_eq!((regions.len(), sim::count(GPU, "pins")), (2, 2));
        assert_eq!(module::status().number("pinned_bytes"), 4 * MIB);
        expect_failed_puts(&mut log, 2);
    }

    fn the_gpu_driver_can_be_reloaded_after_a_failed_persistent_put() {
        let mut log = Log::from_now();
        module::load_persistent();
        sim::set(GPU, "fail_put", libc::EIO);
        assert!(child::in_role("pin").status().unwrap().success());
        assert_eq!(&module::failures()[0]["step"], "unpin");

        module::unload().unwrap();
        command("rmmod", &[GPU]).unwrap();
        command("modprobe", &[&setting("GPU_MODULE")]).unwrap();
        module::load_persistent();
        drop(module::pin(&GpuBuffer::new(2 * MIB)));
        module::assert_idle();
        expect_failed_puts(&mut log, 1);
    }
);
