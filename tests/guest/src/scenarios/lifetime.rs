// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a region costs, and the ways in which it can end.

use crate::cuda::GpuBuffer;
use crate::sim::{self, GPU, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module};
use std::process::{Command, Stdio};
use std::{mem, thread};

scenarios!(
    fn a_registration_and_its_release_cost_four_calls() {
        module::load_persistent();
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        let before = sim::calls();
        let mr = nic.register(gpu.address + 1, MIB).unwrap();
        assert_eq!(sim::calls_since(before), [1, 1, 0, 0]);
        drop(mr);
        assert_eq!(sim::calls_since(before), [1, 1, 1, 1]);
    }

    fn rmmod_is_refused_while_a_region_lives() {
        module::load();
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        let mr = nic.register(gpu.address, gpu.size).unwrap();
        assert!(module::unload().unwrap_err().contains("is in use"));
        bytes::check(&nic, &gpu, &mr, &[0..PAGE, MIB..MIB + 1]);
        drop(mr);
        module::unload().unwrap();
    }

    fn a_pin_outlives_the_free_of_its_memory() {
        module::load_persistent();
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        let (address, mr) = (gpu.address, nic.register(gpu.address, gpu.size).unwrap());
        drop(gpu);

        let (successor, content) = (GpuBuffer::new(2 * MIB), bytes::noise(PAGE));
        successor.write(0, &content);
        nic.write(&mr, address, &bytes::noise(PAGE));
        assert_eq!(successor.read(0, PAGE), content);
    }

    /// The harness checks that nothing is left.
    fn a_process_may_die_with_live_regions() {
        module::load();
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        let regions = [0, PAGE].map(|offset| nic.register(gpu.address + offset, MIB).unwrap());
        assert_eq!(sim::count(GPU, "pins"), 2);
        mem::forget((regions, gpu));
    }

    fn another_process_may_end_a_region() {
        module::load_persistent();
        let gpu = GpuBuffer::new(2 * MIB);
        let region = sim::offer(gpu.address, gpu.size).unwrap();
        let mut heir = Command::new("busybox")
            .arg("cat")
            .stdin(Stdio::piped())
            .stdout(region.file)
            .spawn()
            .unwrap();
        assert_eq!(sim::count(GPU, "pins"), 1);
        heir.wait().unwrap();
        assert_eq!(sim::count(GPU, "pins"), 0);
    }

    fn an_unmap_that_fails_is_recorded_and_ends_with_the_pin() {
        module::load_persistent();
        let gpu = GpuBuffer::new(2 * MIB);
        let region = sim::offer(gpu.address, gpu.size).unwrap();
        sim::set(GPU, "fail_unmap", libc::EINVAL);
        drop(region);
        let [f] = module::failures().try_into().unwrap();
        assert_eq!(
            (&f["step"], &f["cause"], &f["errno"]),
            ("unmap", "driver-error", "22")
        );
        module::assert_idle();
    }

    fn threads_register_and_release_while_the_files_are_read() {
        module::load();
        let gpu = GpuBuffer::new(2 * MIB);
        thread::scope(|scope| {
            let workers = [0, 1, 2].map(|index| {
                let address = gpu.address + index * PAGE;
                scope.spawn(move || {
                    let regions: Vec<_> = (0..40)
                        .map(|_| sim::offer(address, PAGE).unwrap())
                        .collect();
                    drop(regions);
                })
            });
            while !workers.iter().all(|worker| worker.is_finished()) {
                assert!(module::regions()
                    .iter()
                    .all(|region| region.number("length") == PAGE));
            }
        });
        assert_eq!(
            ["registered", "regions"].map(|key| module::status().number(key)),
            [120, 0]
        );
    }
);
