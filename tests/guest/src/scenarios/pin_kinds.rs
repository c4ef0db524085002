// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which kind of pin a region gets, on a driver that has both.

use crate::bindings::sim_core_offer;
use crate::cuda::GpuBuffer;
use crate::placed::{Gpu, Region, SIZE};
use crate::race::{self, Core};
use crate::sim::{self, CORE, GPU, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module, perftest};
use std::thread;

fn kind_of_pin(gpu: &GpuBuffer, irrevocable: bool) -> Result<String, i32> {
    let template = sim_core_offer {
        irrevocable: irrevocable.into(),
        ..Default::default()
    };
    let _region = sim::offer_as(template, gpu.address, PAGE)?;
    Ok(module::regions()[0]["pin"].into())
}

scenarios!(
    fn persistent_api_support_chooses_the_kind_for_what_the_nic_can_give_up() {
        let gpu = GpuBuffer::new(2 * MIB);
        for (value, order, kind, calls) in [
            (1, "persistent,callback", "persistent", [1, 1, 1, 1]),
            (0, "callback,persistent", "callback", [1, 0, 0, 1]),
        ] {
            module::load_with(&[&format!("persistent_api_support={value}")]).unwrap();
            assert_eq!(&module::status()["pins"], order);
            let before = sim::calls();
            assert_eq!(kind_of_pin(&gpu, false).unwrap(), kind);
            assert_eq!(sim::calls_since(before), calls);
            assert_eq!(kind_of_pin(&gpu, true).unwrap(), "persistent");

            sim::offer(PAGE, MIB).unwrap_err();
            assert_eq!(
                module::status().number("declined"),
                1,
                "one record for two clients"
            );
            module::unload().unwrap();
        }
    }

    fn peerdirect_support_chooses_whether_the_flag_is_set() {
        for (value, flagged) in [(0, 1), (1, 0)] {
            module::load_with(&[&format!("peerdirect_support={value}")]).unwrap();
            assert_eq!(
                (
                    sim::count(CORE, "clients"),
                    sim::count(CORE, "flagged_clients")
                ),
                (2, flagged)
            );
            module::unload().unwrap();
        }
    }

    fn a_gpu_without_persistent_pins_gets_callback_pins_whatever_is_preferred() {
        sim::set(GPU, "refuse_persistent", 1);
        module::load_persistent();
        perftest::run("ib_write_bw").unwrap();
        let gpu = GpuBuffer::new(2 * MIB);
        bytes::check_range(&Nic::open(), &gpu, 77..PAGE + 5);
        assert_eq!(kind_of_pin(&gpu, false).unwrap(), "callback");
        assert_eq!(module::status().number("failed"), 0);

        assert_eq!(kind_of_pin(&gpu, true), Err(sim::DECLINED));
        assert_eq!(
            &module::failures().pop().unwrap()["cause"],
            "pin-unsupported"
        );
    }

    /// The core asks one client after the other, so the second may find memory where the first
    /// found none.
    fn memory_that_comes_between_the_two_clients_gets_the_second_kind_of_pin() {
        module::load_persistent();
        let gpu = Gpu::new();
        gpu.free(0);
        let offer = race::pause_at("declined", || thread::spawn(|| Region::new(SIZE)));
        gpu.allocate(0, SIZE);
        race::resume();

        let region = offer.join().unwrap().unwrap();
        region.assert_is_current(&gpu);
        assert_eq!(&module::regions()[0]["pin"], "callback");
        gpu.free(0);
        assert_eq!(
            ["declined", "revoked", "pinned_bytes"].map(|key| module::status().number(key)),
            [1, 1, 0]
        );
    }

    fn persistent_pins_work_on_every_generation() {
        for core in [Core::A, Core::EARLY_B] {
            core.select();
            module::load_persistent();
            bytes::check_range(
                &Nic::open(),
                &GpuBuffer::new(2 * MIB),
                3 * PAGE + 4097..5 * PAGE + 13,
            );
        }
    }

    fn a_revoked_region_is_listed_as_such_until_it_is_deregistered() {
        Core::C.load();
        let gpu = GpuBuffer::new(2 * MIB);
        let _region = sim::offer(gpu.address, MIB).unwrap();
        drop(gpu);
        let [region] = module::regions().try_into().unwrap();
        assert_eq!(
            (&region["state"], region.number("pinned_bytes")),
            ("revoked", 0)
        );
        assert_eq!(
            ["revoked", "pinned_bytes"].map(|key| module::status().number(key)),
            [1, 0]
        );
    }

    /// The GPU driver is stopped between a callback's last instruction and its own unlock.
    fn unloading_waits_for_a_callback_that_has_dropped_the_last_reference() {
        Core::A.load();
        let gpu = GpuBuffer::new(2 * MIB);
        let _region = sim::offer(gpu.address, MIB).unwrap();
        thread::scope(|scope| {
            sim::set(sim::BUS, "pause_at", "callback-done");
            scope.spawn(|| {
                race::wait_until("the callback is done", || {
                    sim::count(sim::BUS, "paused") == 1
                });
                let rmmod = scope.spawn(module::unload);
                race::wait_until("the clients are gone", || sim::count(CORE, "clients") == 0);
                thread::sleep(std::time::Duration::from_millis(300));
                let state = module::sysfs("initstate");
                race::resume();
                assert_eq!((state.as_str(), rmmod.join().unwrap()), ("going", Ok(())));
            });
            drop(gpu);
        });
    }
);
