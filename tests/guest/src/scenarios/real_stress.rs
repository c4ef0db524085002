// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make stress`, over NVIDIA's real nv-p2p code, whose use after free KASAN would report.

use super::stress::cycles;
use crate::placed::{Gpu, Region, SIZE};
use crate::sim::{self, GPU, PAGE};
use crate::{module, race};
use std::thread;
use std::time::Duration;

const FREES_DURING_A_MAP: u32 = 100;

scenarios!(
    /// Scattered pages make the map long. The memory is replaced once the pin has begun, after a
    /// delay that grows while the free comes too early, and shrinks while it comes too late.
    fn a_free_may_come_during_the_map_of_a_callback_pin() {
        sim::set(GPU, "run_pages", 1);
        module::load_for_callback_pins(0);
        let (gpu, maps) = (Gpu::new(), sim::count(GPU, "maps"));
        let lost = sim::count(GPU, "tables_lost");
        let (mut hits, mut rounds, mut delay) = (0, 0u64, Duration::from_millis(50));
        while hits < FREES_DURING_A_MAP {
            rounds += 1;
            assert!(rounds < 2_000, "only {hits} frees came during a map");
            let gets = sim::count(GPU, "gets");
            let result = thread::scope(|scope| {
                let registration = scope.spawn(|| Region::new(SIZE / 4));
                while sim::count(GPU, "gets") == gets && !registration.is_finished() {}
                thread::sleep(delay);
                gpu.reallocate();
                registration.join().unwrap()
            });
            match result.is_err().then(|| module::failures().pop().unwrap()) {
                None => delay = delay.mul_f32(0.9),
                Some(failure) if (&failure["step"], &failure["cause"]) == ("map", "revoked") => {
                    hits += 1
                }
                Some(_) => delay = delay.mul_f32(1.1),
            }
            if rounds % 16 == 0 {
                std::fs::write(
                    "/dev/kmsg",
                    format!("<4>guest: {hits} of {rounds}, after {delay:?}\n"),
                )
                .unwrap();
            }
        }
        module::assert_idle();
        assert_eq!(
            sim::count(GPU, "maps"),
            maps,
            "the driver mapped a callback pin"
        );
        let lost = sim::count(GPU, "tables_lost") - lost;
        println!("{rounds} frees, {hits} of them between the pin and the end of its map");
        println!("{lost} frees came inside nvidia_p2p_get_pages, which leaked its page table");
    }

    fn a_user_can_make_the_driver_leak_only_so_many_tables() {
        module::load_for_callback_pins(0);
        let (gpu, lost) = (Gpu::new(), sim::count(GPU, "tables_lost"));
        for round in 0..4096 {
            let result = race::at("unarmed", || Region::new(PAGE), || gpu.reallocate());
            assert_eq!(result.err(), Some(libc::EFAULT));
            if round % 256 == 0 {
                std::fs::write("/dev/kmsg", format!("<4>guest: {round} leaks\n")).unwrap();
            }
        }
        let _region = Region::new(PAGE).unwrap();
        assert_eq!(&module::regions()[0]["pin"], "persistent");
        assert_eq!(sim::count(GPU, "tables_lost") - lost, 4096);
    }

    fn callback_pins_last_20_000_cycles_over_the_real_code() {
        cycles("churn", "persistent_api_support=0", 20_000);
    }
);
