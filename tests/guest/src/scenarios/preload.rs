// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unmodified programs with no peer-memory core. Every process here has the preload library.

use crate::child::Victim;
use crate::cuda::GpuBuffer;
use crate::dma_buf::with_each_importer;
use crate::harness::command;
use crate::sim::{self, GPU, MIB, NIC, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module, perftest, process, race};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

pub const ROUTE: &str = "RS_PEERMEM_ROUTE";
pub const LOG: (&str, &str) = ("RS_PEERMEM_LOG", "1");

/// The dma-bufs that CUDA has made, and the imports of the module's.
pub fn routes_taken() -> [u64; 2] {
    [
        sim::count(GPU, "exports"),
        module::status().number("registered"),
    ]
}

/// Runs `check` with each route and each kind of importer, and sees that it took only that route.
fn in_each_way(check: impl Fn()) {
    module::load();
    for (route, expected) in [("cuda", [true, false]), ("module", [false, true])] {
        env::set_var(ROUTE, route);
        let before = routes_taken();
        with_each_importer(&check);
        assert_eq!(
            [0, 1].map(|index| routes_taken()[index] > before[index]),
            expected
        );
        assert_eq!(sim::count(GPU, "dma_bufs"), 0);
        module::assert_idle();
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

scenarios!(
    fn ib_write_bw_fails_without_the_library_and_passes_by_each_route() {
        in_each_way(|| perftest::run("ib_write_bw").unwrap());
        let complaint = perftest::run_with("ib_write_bw", &[("LD_PRELOAD", "")]).unwrap_err();
        assert_says(&complaint, &["Couldn't allocate MR"]);
    }

    fn converted_regions_are_right_to_the_byte_and_say_what_was_asked() {
        let nic = Nic::open();
        in_each_way(|| {
            sim::set(GPU, "run_pages", 3);
            let (gpu, files) = (GpuBuffer::new(2 * MIB), process::open_files());
            for range in [3 * PAGE + 4097..8 * PAGE + 13, 7 * PAGE - 1..7 * PAGE + 1] {
                let asked = (gpu.address + range.start, range.end - range.start);
                let mr = nic.register(asked.0, asked.1).unwrap();
                assert_eq!((mr.range(), process::open_files()), (asked, files));
                bytes::check(&nic, &gpu, &mr, &[range]);
            }
        });
    }

    fn the_iova_is_the_callers() {
        let (nic, iova) = (Nic::open(), 0x5000_0000 + 77);
        in_each_way(|| {
            let (gpu, start) = (GpuBuffer::new(2 * MIB), PAGE + 4096 + 77);
            for mr in nic
                .register_at(gpu.address + start, MIB, iova)
                .map(Result::unwrap)
            {
                assert_eq!(mr.range(), (gpu.address + start, MIB));
                bytes::check_with(
                    &gpu,
                    &[start..start + 5000, start + MIB - 9..start + MIB],
                    |offset, bytes| nic.write(&mr, iova + offset - start, bytes),
                    |offset, len| nic.read(&mr, iova + offset - start, len),
                );
            }
            let refused = nic.register_at(gpu.address + start, MIB, iova + 1);
            assert_eq!(refused.map(Result::unwrap_err), [libc::EINVAL; 2]);
        });
    }

    fn host_memory_and_bad_pointers_never_reach_an_exporter() {
        module::load();
        let (nic, host) = (Nic::open(), vec![0u8; 5000]);
        for cuda_is_in_use in [false, true] {
            let _gpu = cuda_is_in_use.then(|| GpuBuffer::new(2 * MIB));
            let before = (routes_taken(), sim::calls());
            nic.register(host.as_ptr() as u64, 5000).unwrap();
            assert_eq!(nic.register(4096, 4096).unwrap_err(), libc::EFAULT);
            assert_eq!((routes_taken(), sim::calls()), before);
        }
        assert_eq!(module::text("failures"), "");
    }

    fn the_module_serves_where_cuda_cannot() {
        let passes =
            |phrases| assert_says(&perftest::run_with("ib_write_bw", &[LOG]).unwrap(), phrases);
        passes(&["registered by route cuda\n"]);

        sim::set(GPU, "refuse_export", 1);
        let complaint = perftest::run_with("ib_write_bw", &[LOG]).unwrap_err();
        assert_says(
            &complaint,
            &[
                "Bad address",
                "returned error 801",
                "cannot open /dev/rs_peermem",
            ],
        );
        module::load();
        passes(&["registered by route module, after route cuda: cuMemGetHandleForAddressRange"]);

        sim::set(GPU, "refuse_export", 0);
        sim::set(GPU, "refuse_export_map", 1);
        passes(&["registered by route module, after route cuda: the NIC refused"]);
    }

    fn a_dlvsym_caller_is_served_by_any_libibverbs_and_by_two_at_once() {
        module::load();
        let (system, symbolic) = ("libibverbs.so.1", "libibverbs-symbolic.so");
        let (provider, older) = ("librxe-older.so", "libibverbs-older.so");
        for (opened, used) in [
            (&[system][..], &[system][..]),
            (&[symbolic], &[symbolic]),
            (&[provider, system], &[older, system]),
            (&[system, provider], &[system, older]),
        ] {
            let said = command("verbs-callers", opened).unwrap();
            assert_eq!(said.lines().collect::<Vec<_>>(), used);
        }
        env::remove_var("LD_PRELOAD");
        assert_says(
            &command("verbs-callers", &[system]).unwrap_err(),
            &["Bad address"],
        );
    }

    fn ibv_rereg_mr_fails_on_a_converted_region_and_leaves_it_usable() {
        let (nic, host) = (Nic::open(), vec![0u8; 5000]);
        in_each_way(|| {
            let gpu = GpuBuffer::new(2 * MIB);
            let mr = nic.register(gpu.address, gpu.size).unwrap();
            for range in [None, Some((host.as_ptr() as u64, 5000))] {
                assert_eq!(mr.register_again(range), Err(libc::EINVAL));
            }
            bytes::check(&nic, &gpu, &mr, &[0..9, MIB..MIB + 9]);
            drop(mr);

            // The kernel gives this region the same handle.
            let mr = nic.register(host.as_ptr() as u64, 5000).unwrap();
            assert_eq!(mr.register_again(None), Ok(()));
        });
    }

    /// The module is not loaded, and CUDA refuses each range's own pages.
    fn a_widened_export_has_a_key_for_only_the_bytes_that_were_asked_for() {
        for (first, second) in [
            (GpuBuffer::new(1000), GpuBuffer::new(MIB / 2)),
            (
                GpuBuffer::in_the_pool(1000),
                GpuBuffer::in_the_pool(MIB / 2),
            ),
        ] {
            drop(first);
            let range = 77..5000;
            bytes::check_range(&Nic::open(), &second, range.clone());
            for outside in [range.start - 1, range.end] {
                let (nic, before) = (Nic::open(), second.read(outside, 1));
                let mr = nic.register(second.address + range.start, range.end - range.start);
                assert!(!nic.try_write(&mr.unwrap(), second.address + outside, &[!before[0]]));
                assert_eq!(second.read(outside, 1), before);
            }
        }
    }

    fn a_command_at_a_bad_address_keeps_its_errno() {
        const RDMA_VERBS_IOCTL: libc::Ioctl = 0xc018_1b01;
        let device = File::open("/dev/infiniband/uverbs0").unwrap();
        for address in [0usize, 8, 4096, usize::MAX - 7] {
            // SAFETY: The kernel checks the address.
            let result = unsafe { libc::ioctl(device.as_raw_fd(), RDMA_VERBS_IOCTL, address) };
            assert_eq!((result, sim::errno()), (-1, libc::EFAULT));
        }
    }

    fn a_low_memlock_limit_stops_only_the_modules_route() {
        module::load();
        process::set_limit(libc::RLIMIT_MEMLOCK, MIB);
        process::as_user(1000, || {
            let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
            let register = || nic.register(gpu.address, gpu.size);
            bytes::check(&nic, &gpu, &register().unwrap(), &[0..9, MIB..MIB + 9]);
            env::set_var(ROUTE, "module");
            assert_eq!(register().unwrap_err(), libc::ENOMEM);
        });
        assert_eq!(&module::failures()[0]["cause"], "memlock-exceeded");
    }

    fn a_range_over_two_vmm_pieces_takes_either_route() {
        let nic = Nic::open();
        in_each_way(|| {
            let gpu = GpuBuffer::in_pieces(&[2 * MIB; 2]);
            bytes::check_range(&nic, &gpu, 2 * MIB - 5000..2 * MIB + 5000);
        });
    }

    /// Another thread of the parent is inside libcuda at most of these forks.
    fn a_forked_child_gets_an_error_for_its_parents_gpu_memory() {
        module::load();
        let (nic, gpu, stop) = (Nic::open(), GpuBuffer::new(2 * MIB), AtomicBool::new(false));
        let statuses = thread::scope(|scope| {
            scope.spawn(|| {
                let other = GpuBuffer::new(2 * MIB);
                while !stop.load(Ordering::Relaxed) {
                    other.read(0, MIB);
                }
            });
            let statuses = [(); 5].map(|()| {
                let mut status = -1;
                // SAFETY: The child only registers and exits, and `status` is what `waitpid`
                // writes.
                unsafe {
                    match libc::fork() {
                        0 => libc::_exit(Nic::open().register(gpu.address, MIB).err().unwrap_or(0)),
                        child => libc::waitpid(child, &mut status, 0),
                    }
                };
                status
            });
            stop.store(true, Ordering::Relaxed);
            statuses
        });
        assert_eq!(statuses, [libc::EFAULT << 8; 5]);
        bytes::check_range(&nic, &gpu, 0..5000);
    }

    /// None of them has a current context.
    fn threads_register_at_once() {
        let nic = Nic::open();
        in_each_way(|| {
            let (gpu, files) = (GpuBuffer::new(2 * MIB), process::open_files());
            thread::scope(|scope| {
                for index in 0..3 {
                    let (nic, address) = (&nic, gpu.address + index * PAGE);
                    scope.spawn(move || {
                        (0..10).for_each(|_| drop(nic.register(address, 9).unwrap()))
                    });
                }
            });
            assert_eq!(process::open_files(), files);
        });
    }

    /// The NIC logs a violation if it writes to memory that has been freed.
    fn a_free_under_traffic_harms_no_other_memory() {
        sim::set(NIC, "access_delay_us", 500);
        let nic = Nic::open();
        in_each_way(|| {
            let (gpu, stop) = (GpuBuffer::new(2 * MIB), AtomicBool::new(false));
            let (address, mr) = (gpu.address, nic.register(gpu.address, gpu.size).unwrap());
            let wait_for_traffic = || {
                let before = sim::count(NIC, "accesses");
                race::wait_until("traffic flows", || {
                    sim::count(NIC, "accesses") > before + 70
                });
            };
            let (content, payload) = (bytes::noise(PAGE), bytes::noise(PAGE));
            let successor = thread::scope(|scope| {
                scope.spawn(|| {
                    while !stop.load(Ordering::Relaxed) {
                        nic.write(&mr, address, &payload)
                    }
                });
                wait_for_traffic();
                drop(gpu);
                let successor = GpuBuffer::new(2 * MIB);
                successor.write(0, &content);
                wait_for_traffic();
                stop.store(true, Ordering::Relaxed);
                successor
            });
            assert_eq!(successor.read(0, PAGE), content);
        });
    }

    fn a_process_may_be_killed_while_it_registers_or_sends() {
        sim::set(NIC, "access_delay_us", 500);
        in_each_way(|| {
            let mut victim = race::pause_at("imported", || Victim::start("gpu-first"));
            victim.kill();
            race::resume();
            drop(victim);
            for role in ["gpu-first", "nic-first"] {
                let (before, _victim) = (sim::count(NIC, "accesses"), Victim::start(role));
                race::wait_until("traffic flows", || {
                    sim::count(NIC, "accesses") > before + 10
                });
            }
        });
    }

    fn the_library_does_here_what_it_did_on_a_real_gpu() {
        let output = Command::new("preload-facts")
            .envs([(ROUTE, "cuda"), LOG])
            .output()
            .unwrap();
        let (facts, log) = (
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        );
        assert_eq!(
            facts,
            include_str!("../../../sim/libcuda/preload_facts.txt")
        );
        let reasons = [
            "managed memory",
            "access flags 0x10",
            "make the two agree",
            "make a CUDA context current",
        ];
        assert_says(&log, &reasons);
        let calls = facts.matches("same_context").count();
        assert_eq!(log.lines().count(), calls);
    }
);
