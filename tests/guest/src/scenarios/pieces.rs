// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Buffers of several `cuMemMap` pieces, with either backend and the default parameters.

use super::preload::ROUTE;
use crate::child::Victim;
use crate::cuda::GpuBuffer;
use crate::harness::setting;
use crate::placed::{Gpu, Region, SIZE};
use crate::sim::{self, GPU, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module, race};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Instant;
use std::{env, fs};

const MIXED: [u64; 6] = [2 * MIB, 20 * MIB, 20 * MIB, 2 * MIB, 2 * MIB, 6 * MIB];

/// Registers an unaligned range over pieces of these sizes, and checks the bytes at each join.
pub fn check_joins(sizes: &[u64]) {
    let (nic, gpu) = (Nic::open(), GpuBuffer::in_pieces(sizes));
    let (start, end) = (PAGE + 4099, gpu.size - PAGE - 77);
    let mr = nic.register(gpu.address + start, end - start).unwrap();
    assert_eq!(sim::count(GPU, "pins"), sizes.len() as u64);

    let joins = (1..sizes.len()).map(|count| sizes[..count].iter().sum::<u64>());
    let mut windows = vec![start..start + 5000, end - 5000..end];
    windows.extend(joins.map(|join| join - 4097..join + 4099));
    bytes::check(&nic, &gpu, &mr, &windows);
}

/// Returns the explanation.
#[track_caller]
fn refused(address: u64, size: u64, errno: i32, cause: &str) -> String {
    assert_eq!(Region::at(address, size).unwrap_err(), errno);
    module::assert_idle();
    let record = module::failures().pop().unwrap();
    assert_eq!(&record["cause"], cause);
    record.explanation
}

/// Starts a large pin, and returns once it has stopped inside the driver. It holds none of the
/// driver's locks there.
fn stop_a_large_pin<'a>(scope: &'a Scope<'a, '_>) -> ScopedJoinHandle<'a, Result<Region, i32>> {
    let large = race::pause_at("get-done", || scope.spawn(|| Region::new(SIZE)));
    while sim::count(GPU, "pinned_pages") < SIZE / PAGE {
        race::pause_at("get-done", race::resume);
    }
    large
}

fn a_thread_is_in(function: &str) -> bool {
    let mut threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    threads
        .any(|it| fs::read_to_string(it.path().join("stack")).is_ok_and(|it| it.contains(function)))
}

/// On a slow host the deregistration may join the lock's queue first, so this is worth another try.
fn a_pin_passes_a_waiting_deregistration(small: &GpuBuffer) -> bool {
    let register = || Region::at(small.address, small.size).unwrap();
    let old = register();
    thread::scope(|scope| {
        let large = stop_a_large_pin(scope);
        let leaver = scope.spawn(move || drop(old));
        race::wait_until("the put waits", || {
            leaver.is_finished() || a_thread_is_in("CallbackPin")
        });
        let (new, start) = (scope.spawn(register), Instant::now());
        race::wait_until("the pin is made or stuck", || {
            new.is_finished() || start.elapsed().as_secs() > 2
        });
        let has_passed = new.is_finished();
        race::resume();
        drop((large.join().unwrap().unwrap(), new.join().unwrap()));
        has_passed
    })
}

pub fn register_many() {
    let gpu = GpuBuffer::in_pieces(&[2 * MIB; 32]);
    let _region = Region::at(gpu.address, gpu.size);
}

scenarios!(
    fn the_bytes_are_right_at_every_join_of_an_unaligned_range() {
        module::load();
        env::set_var(ROUTE, "module");
        for run_pages in [0, 8] {
            sim::set(GPU, "run_pages", run_pages);
            check_joins(&MIXED);
        }
        module::assert_idle();
    }

    fn segments_merge_across_the_joins() {
        module::with_each_kind_of_pin(|| {
            let gpu = GpuBuffer::in_pieces(&MIXED);
            let _region = Region::at(gpu.address, gpu.size).unwrap();
            let [record] = module::regions().try_into().unwrap();
            assert_eq!(
                (
                    &record["pin"],
                    record.number("segments"),
                    record.number("pinned_bytes")
                ),
                ("persistent", 1, gpu.size)
            );
        });
    }

    fn a_hole_or_a_piece_that_cannot_be_pinned_is_named_and_leaves_nothing() {
        module::load();
        let gpu = GpuBuffer::in_pieces(&[2 * MIB; 5]);
        let place = format!("(at {:#x})", gpu.address + 6 * MIB);
        gpu.unmap(6 * MIB, 2 * MIB);
        assert!(
            refused(gpu.address, gpu.size, libc::EINVAL, "spans-allocations").ends_with(&place)
        );
        gpu.map_piece(6 * MIB, 2 * MIB, false);
        assert!(
            refused(gpu.address, gpu.size, libc::EINVAL, "spans-allocations").ends_with(&place)
        );
    }

    fn a_bar1_that_fills_among_the_pieces_leaves_nothing() {
        module::load();
        let gpu = GpuBuffer::in_pieces(&[2 * MIB; 5]);
        sim::set(GPU, "bar1_pages", 7 * MIB / PAGE);
        let explanation = refused(gpu.address, gpu.size, libc::ENOMEM, "bar1-full");
        assert!(explanation.ends_with(&format!("(at {:#x})", gpu.address + 6 * MIB)));
    }

    fn a_process_that_is_killed_among_its_pieces_leaves_nothing() {
        module::load();
        let mut victim = race::pause_at("get-done", || Victim::start("pieces"));
        while sim::count(GPU, "pins") < 4 {
            race::pause_at("get-done", race::resume);
        }
        let gets = sim::count(GPU, "gets");
        victim.kill();
        race::resume();
        drop(victim);
        assert_eq!(sim::count(GPU, "gets"), gets);
        module::assert_idle();
        assert_eq!(&module::failures().pop().unwrap()["cause"], "killed");
    }

    fn a_piece_that_is_replaced_in_the_middle_gets_the_new_memory() {
        module::load_persistent();
        let (gpu, middle) = (GpuBuffer::in_pieces(&[SIZE / 4; 4]), SIZE / 2);
        let (old_bytes, new_bytes) = (bytes::noise(64), bytes::noise(64));
        let old = Region::at(gpu.address, SIZE).unwrap();
        gpu.write(middle, &old_bytes);
        gpu.unmap(middle, SIZE / 4);
        gpu.map_piece(middle, SIZE / 4, true);
        gpu.write(middle, &new_bytes);

        let new = Region::at(gpu.address, SIZE).unwrap();
        assert_eq!(
            [old.read(middle, 64), new.read(middle, 64)],
            [old_bytes, new_bytes]
        );
        assert_eq!(module::status().number("shared"), 0);
    }

    fn a_large_pin_keeps_no_other_registration_waiting() {
        module::with_each_kind_of_pin(|| {
            let (_gpu, small) = (Gpu::new(), GpuBuffer::new(2 * MIB));
            assert!((0..20).any(|_| a_pin_passes_a_waiting_deregistration(&small)));
        });
    }

    fn memory_that_nv_p2p_cannot_pin_is_refused() {
        module::load();
        env::set_var(ROUTE, "module");
        let plain_vmm = GpuBuffer::reserve(2 * MIB);
        plain_vmm.map_piece(0, 2 * MIB, false);
        let errno = match &*setting("BACKEND") {
            "dma-buf" => libc::EFAULT,
            _ => sim::DECLINED,
        };
        for gpu in [
            GpuBuffer::managed(MIB),
            GpuBuffer::in_the_pool(MIB),
            plain_vmm,
        ] {
            refused(gpu.address, MIB, errno, "not-gpu-memory");
            assert_eq!(
                Nic::open().register(gpu.address, MIB).unwrap_err(),
                libc::EFAULT
            );
        }
    }
);
