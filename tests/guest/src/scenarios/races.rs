// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Callback pins against frees, deregistrations, failures, forks and deaths.

use crate::bindings::sim_core_offer;
use crate::child::{self, Victim};
use crate::cuda::GpuBuffer;
use crate::harness::{expect_failed_puts, setting};
use crate::log::Log;
use crate::race::{self, Core, WHILE_DEREGISTERING, WHILE_REGISTERING};
use crate::sim::{self, GPU, HEAP, MIB, NIC, PAGE};
use crate::verbs::{Mr, Nic};
use crate::{bytes, module, pcie};
use std::process::{Command, Stdio};
use std::thread;

/// A write through `mr` is refused, and misses the allocation that has taken over its memory.
fn assert_dead(nic: &Nic, mr: &Mr, address: u64) {
    let (successor, content) = (GpuBuffer::new(2 * MIB), bytes::noise(PAGE));
    successor.write(0, &content);
    assert!(
        !nic.try_write(mr, address, &bytes::noise(PAGE)),
        "the key outlived the memory"
    );
    assert_eq!(successor.read(0, PAGE), content);
}

fn free_while_registering(core: Core, point: &str) {
    let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
    let address = gpu.address;
    let result = race::at(point, || nic.register(address, MIB), || drop(gpu));
    match (point, core.generation) {
        ("mapped", 'A') => assert_eq!(result.unwrap_err(), libc::EINVAL),
        ("mapped", _) => assert_dead(&nic, &result.unwrap(), address),
        _ => {
            assert_eq!(result.unwrap_err(), libc::EFAULT, "{point}");
            assert_eq!(&module::failures().pop().unwrap()["cause"], "revoked");
        }
    }
    module::assert_idle();
}

fn free_while_deregistering(point: &str) {
    let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
    let mr = nic.register(gpu.address, MIB).unwrap();
    race::at(point, || drop(mr), || drop(gpu));
    module::assert_idle();
}

fn free_at_each_point(core: Core) {
    core.load();
    WHILE_REGISTERING
        .iter()
        .for_each(|point| free_while_registering(core, point));
    WHILE_DEREGISTERING
        .iter()
        .for_each(|point| free_while_deregistering(point));

    // And the other way round: a whole deregistration, once the core has begun to invalidate.
    let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
    let mr = nic.register(gpu.address, MIB).unwrap();
    race::at("invalidate-begun", || drop(gpu), || drop(mr));
    module::assert_idle();
}

fn free_while_registered(core: Core) {
    core.load();
    let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
    let (address, mr) = (gpu.address, nic.register(gpu.address + 5, MIB).unwrap());
    bytes::check(&nic, &gpu, &mr, &[5..PAGE + 9, MIB - 7..MIB + 5]);
    drop(gpu);
    assert_eq!((sim::count(GPU, "pins"), pcie::iommu_bytes()), (0, 0));
    assert_dead(&nic, &mr, address + 5);
    drop(mr);
    module::assert_idle();
}

/// Each way for a process to hold a region. `scenario` is told whether the pins are persistent.
fn for_each_kind_of_pin(scenario: impl Fn(bool)) {
    for core in [Core::A, Core::EARLY_B, Core::C] {
        core.load();
        scenario(false);
    }
    module::unload().unwrap();
    module::load_persistent();
    scenario(&module::status()["pins"] != "callback");
}

scenarios!(
    fn a_free_takes_the_memory_from_the_nic_first() {
        Core::ALL.into_iter().for_each(free_while_registered);
    }

    fn a_free_may_come_at_each_point_on_generation_a() {
        free_at_each_point(Core::A);
    }

    fn a_free_may_come_at_each_point_on_generation_b() {
        [Core::EARLY_B, Core::LATE_B]
            .into_iter()
            .for_each(free_at_each_point);
    }

    fn a_free_may_come_at_each_point_on_generation_c() {
        [Core::C, Core::C_WITHOUT_FLAG]
            .into_iter()
            .for_each(free_at_each_point);
    }

    /// `nvidia_p2p_dma_map_pages` would go on using a table that was freed during the call.
    fn a_callback_pins_table_never_reaches_dma_map_pages() {
        Core::C.load();
        let (before, gpu) = (sim::calls(), GpuBuffer::new(2 * MIB));
        bytes::check_range(&Nic::open(), &gpu, 5..PAGE + 9);
        assert_eq!(sim::calls_since(before), [1, 0, 0, 1]);
    }

    fn a_free_in_mid_traffic_lets_no_byte_into_freed_memory() {
        sim::set(NIC, "access_delay_us", 1500);
        for core in Core::ALL {
            core.load();
            let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
            let (address, mr) = (gpu.address, nic.register(gpu.address, gpu.size).unwrap());
            let (before, payload) = (sim::count(NIC, "accesses"), bytes::noise(MIB));
            thread::scope(|scope| {
                scope.spawn(|| while nic.try_write(&mr, address, &payload) {});
                race::wait_until("traffic flows", || {
                    sim::count(NIC, "accesses") > before + 10
                });
                drop(gpu);
            });
        }
    }

    fn a_late_put_does_not_end_a_newer_pin_with_the_same_table_address() {
        Core::C.load();
        for irrevocable in [0, 1] {
            let template = sim_core_offer {
                irrevocable,
                ..Default::default()
            };
            let (doomed, other) = (GpuBuffer::new(2 * MIB), GpuBuffer::new(2 * MIB));
            let (old, mut new) = (sim::offer(doomed.address, PAGE).unwrap(), None);
            race::at(
                "put-begun",
                || drop(old),
                || {
                    drop(doomed);
                    new = sim::offer_as(template, other.address, PAGE).ok();
                },
            );
            // Driver 470 has no pin for a region that cannot be revoked.
            assert_eq!(
                new.is_none(),
                irrevocable == 1 && setting("VARIANT") == "470"
            );
            assert_eq!(sim::count(GPU, "pins"), new.iter().count() as u64);
        }
    }

    fn a_process_may_be_killed_at_each_point_of_a_registration() {
        for_each_kind_of_pin(|is_persistent| {
            for (point, role) in WHILE_REGISTERING
                .into_iter()
                .chain(is_persistent.then_some("map-done"))
                .zip(["gpu-first", "nic-first"].iter().cycle())
            {
                let mut victim = race::pause_at(point, || Victim::start(role));
                victim.kill();
                race::resume();
                drop(victim);
                module::assert_idle();
            }
        });
    }

    fn a_process_may_be_killed_in_mid_traffic() {
        sim::set(NIC, "access_delay_us", 500);
        for_each_kind_of_pin(|_| {
            for role in ["gpu-first", "nic-first"] {
                let (before, victim) = (sim::count(NIC, "accesses"), Victim::start(role));
                race::wait_until("traffic flows", || {
                    sim::count(NIC, "accesses") > before + 10
                });
                drop(victim);
                module::assert_idle();
            }
        });
    }

    /// The child inherits both drivers' files, and is the last to close them.
    fn a_forked_child_may_outlive_its_parents_region() {
        for_each_kind_of_pin(|_| {
            let mut parent = child::in_role("fork")
                .stdin(Stdio::piped())
                .spawn()
                .unwrap();
            let leash = parent.stdin.take();
            assert!(parent.wait().unwrap().success());
            assert_eq!(sim::count(GPU, "pins"), 1);
            drop(leash);
            race::wait_until("the child is gone", || {
                module::sysfs("refcnt") == "0" && sim::count(GPU, "pins") == 0
            });
            module::assert_idle();
        });
    }

    fn a_callback_put_that_fails_is_retried_and_then_left_to_the_callback() {
        let mut log = Log::from_now();
        Core::C.load();
        let gpu = GpuBuffer::new(2 * MIB);
        for (errno, failures, puts, pins) in [
            (libc::ENOMEM, 9, 10, 0),
            (libc::EIO, 2, 3, 0),
            (libc::EIO, 99, 5, 1),
        ] {
            let (region, before) = (sim::offer(gpu.address, PAGE).unwrap(), sim::calls());
            sim::set(GPU, "fail_put", errno);
            sim::set(GPU, "fail_count", failures);
            drop(region);
            assert_eq!(
                (sim::calls_since(before)[3], sim::count(GPU, "pins")),
                (puts, pins)
            );
        }
        assert_eq!(&module::regions()[0]["state"], "orphaned");
        assert_eq!(&module::failures()[0]["step"], "unpin");
        assert!(module::unload().unwrap_err().contains("is in use"));
        drop(gpu);
        module::assert_idle();
        expect_failed_puts(&mut log, 9 + 2 + 5);
    }

    /// The scenario above and `failed_puts.rs` have the puts.
    fn each_other_nv_p2p_call_may_fail() {
        for_each_kind_of_pin(|is_persistent| {
            let gpu = GpuBuffer::new(2 * MIB);
            let mut cases = vec![("fail_get", Some(libc::EIO))];
            cases.extend(is_persistent.then_some(("fail_map", Some(libc::EIO))));
            // The real unmap cannot fail.
            cases.extend((is_persistent && !sim::is_real_driver()).then_some(("fail_unmap", None)));
            for (knob, expected) in cases {
                sim::set(GPU, knob, libc::EIO);
                sim::set(GPU, "fail_count", 1);
                assert_eq!(sim::offer(gpu.address, MIB).err(), expected, "{knob}");
                sim::set(GPU, knob, 0);
                module::assert_idle();
            }
        });
    }

    fn the_core_may_give_up_after_each_step() {
        for_each_kind_of_pin(|_| {
            let gpu = GpuBuffer::new(2 * MIB);
            for step in [1, 2, 3, 0] {
                sim::set(sim::CORE, "give_up_after", step);
                assert_eq!(
                    sim::offer(gpu.address, MIB).err(),
                    (step > 0).then_some(libc::ECANCELED)
                );
                module::assert_idle();
            }
        });
    }

    // nvidia-peermem fails each of the rest: see `weaknesses.rs`.

    fn a_free_before_the_mapping_is_recorded_fails_the_registration() {
        Core::C.load();
        // The last point before that. Only nvidia-peermem has the driver map such a pin.
        let point = if setting("SUBJECT") == "rs_peermem" {
            "got-pages"
        } else {
            "map-done"
        };
        free_while_registering(Core::C, point);
    }

    fn a_release_inside_the_callback_frees_nothing_that_the_callback_needs() {
        free_while_registered(Core::A);
    }

    fn a_deregistration_does_not_unmap_what_the_callback_has_freed() {
        Core::C.load();
        free_while_deregistering("before-unmap");
    }

    fn a_put_from_another_process_keeps_the_module_until_the_callback() {
        Core::C.load();
        let gpu = GpuBuffer::new(2 * MIB);
        let region = sim::offer(gpu.address, gpu.size).unwrap();
        let heir = Command::new("busybox")
            .arg("cat")
            .stdin(Stdio::piped())
            .stdout(region.file)
            .spawn();
        heir.unwrap().wait().unwrap();
        assert_eq!(
            (
                sim::count(GPU, "pins"),
                sim::count(GPU, "mappings"),
                pcie::iommu_bytes()
            ),
            (1, 0, 0)
        );
        assert_ne!(
            module::sysfs("refcnt"),
            "0",
            "an armed callback does not hold the module"
        );
        assert_eq!(&module::regions()[0]["state"], "orphaned");
        drop(gpu);
        module::assert_idle();
    }

    fn each_failed_allocation_leaves_no_pin() {
        // One segment would need no scatterlist.
        sim::scatter_on_the_bus();
        let gpu = GpuBuffer::new(2 * MIB);
        for nth in 1.. {
            Core::C.load();
            sim::set(HEAP, "fail_nth", nth);
            let errno = sim::offer(gpu.address, gpu.size).err();
            let failed = sim::count(HEAP, "fail_nth") == 0;
            module::assert_idle();
            assert_eq!(errno, failed.then_some(libc::ENOMEM));
            if !failed {
                return assert!(nth > 5, "only {nth} allocations were seen");
            }
        }
    }
);
