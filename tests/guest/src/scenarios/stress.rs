// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make stress`. The kernel's own checkers are the judges, through the harness.

use crate::child::Victim;
use crate::cuda::GpuBuffer;
use crate::race::{Core, PATIENCE};
use crate::sim::{self, GPU, MIB, PAGE};
use crate::{module, process};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub const CYCLES: u64 = 100_000;
const LIVE_REGIONS: u64 = 10_000;
const LOADS: u64 = 200;

pub fn cycles(role: &str, parameter: &str, count: u64) {
    run_workers(role, parameter, count);
    let revoked = module::status().number("revoked");
    assert_eq!(revoked > 0, parameter.ends_with('0'));
}

/// Three processes register, deregister and free. Every few seconds one is killed and replaced.
fn run_workers(role: &str, parameter: &str, count: u64) {
    sim::allow_races(true);
    if !sim::is_real_driver() {
        sim::set(GPU, "reuse_tables", 0);
    }
    module::load_with(&[parameter]).unwrap();

    let mut workers: VecDeque<_> = (0..3).map(|_| Victim::start(role)).collect();
    let (mut kills, mut done, mut last_progress) = (0, 0, Instant::now());
    while done < count {
        thread::sleep(Duration::from_secs(3));
        drop(workers.pop_front());
        workers.push_back(Victim::start(role));
        kills += 1;

        let before = std::mem::replace(&mut done, module::status().number("registered"));
        if done / 2000 > before / 2000 {
            // The console is kept, and so shows how far a run has come.
            std::fs::write("/dev/kmsg", format!("<4>guest: {done} cycles\n")).unwrap();
        }
        if done > before {
            last_progress = Instant::now();
        }
        assert!(last_progress.elapsed() < PATIENCE, "stuck at {done} cycles");
    }
    drop(workers);
    module::assert_idle();

    let status = module::status();
    println!(
        "{} cycles, {kills} kills, {} pins shared, {} regions revoked, \
         {} registrations failed by a free",
        status.number("registered"),
        status.number("shared"),
        status.number("revoked"),
        status.number("cause.revoked"),
    );
}

/// For a large buffer, whose regions share pins. Its address is empty at times, and memory that
/// comes after the persistent client has declined gets a callback pin. The workers check that no
/// other region is revoked.
pub fn shared_cycles() {
    sim::map_runs(true);
    sim::set(GPU, "several_nics", 1);
    run_workers("churn-shared", "persistent_api_support=1", 10_000);
    let status = module::status();
    assert!(status.number("shared") > 1000);
    assert!(status.number("revoked") <= status.number("declined"));
}

pub fn cycles_of_pieces() {
    sim::set(GPU, "several_nics", 1);
    cycles("churn-pieces", "persistent_api_support=1", 5_000);
    assert!(module::status().number("cause.spans-allocations") > 0);
}

scenarios!(
    fn pieces_last_5_000_cycles_among_replacements_and_kills() {
        cycles_of_pieces();
    }

    fn shared_pins_last_10_000_cycles_among_frees_and_kills() {
        shared_cycles();
    }

    fn the_module_is_loaded_and_unloaded_200_times() {
        for load in 0..LOADS {
            module::load_with(&[&format!("persistent_api_support={}", load % 2)]).unwrap();
            let gpu = GpuBuffer::new(2 * MIB);
            let region = sim::offer(gpu.address, PAGE).unwrap();
            drop((gpu, region));
            module::unload().unwrap();
        }
    }

    fn ten_thousand_regions_live_while_they_are_read() {
        process::set_limit(libc::RLIMIT_NOFILE, 2 * LIVE_REGIONS);
        Core::C.load();
        let (gpu, done) = (GpuBuffer::new(LIVE_REGIONS * PAGE), AtomicBool::new(false));
        let listed = thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    assert!(module::regions()
                        .iter()
                        .all(|region| region.number("length") == PAGE));
                }
            });
            let offers = (0..LIVE_REGIONS).map(|page| sim::offer(gpu.address + page * PAGE, PAGE));
            let regions: Vec<_> = offers.collect();
            let listed = module::regions().len() as u64;
            // Newest first, which is the order in which the GPU double finds them soonest.
            regions.into_iter().rev().for_each(drop);
            done.store(true, Ordering::Relaxed);
            listed
        });
        assert_eq!(listed, LIVE_REGIONS);
        module::assert_idle();
    }

    fn callback_pins_last_100_000_cycles_among_frees_and_kills() {
        cycles("churn", "persistent_api_support=0", CYCLES);
    }

    fn persistent_pins_last_100_000_cycles_among_frees_and_kills() {
        cycles("churn", "persistent_api_support=1", CYCLES);
    }
);
