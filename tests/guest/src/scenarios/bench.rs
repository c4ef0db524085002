// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make bench`. Each line that this prints is a row of figures, which the rig lays out.

use crate::bindings::{sim_bench_request, sim_core_offer, SIM_BENCH_RUN};
use crate::cuda::GpuBuffer;
use crate::harness::command;
use crate::sim::{self, GIB, GPU, HEAP, MIB, PAGE};
use crate::{module, process};
use std::fs::File;
use std::os::fd::AsRawFd;

const SIZES: [u64; 4] = [PAGE, 2 * MIB, 64 * MIB, GIB];
const SUBJECTS: [&str; 3] = ["floor", "nvidia-peermem", "rs_peermem"];
const ROUNDS: u64 = 15;
const LIVE_REGIONS: u64 = 10_000;

/// Runs `measure` on a module that is freshly loaded, for each row of the table.
fn for_each_row(measure: impl Fn(&str, &GpuBuffer, u64) -> String) {
    for (layout, run_pages) in [("contiguous", 0), ("scattered", 1)] {
        sim::set(GPU, "run_pages", run_pages);
        let gpu = GpuBuffer::new(GIB);
        for (size, subject) in SIZES.iter().flat_map(|size| SUBJECTS.map(|it| (*size, it))) {
            match subject {
                "nvidia-peermem" => module::load_control(),
                "rs_peermem" => module::load(),
                _ => {}
            }
            println!("{layout} {size} {subject} {}", measure(subject, &gpu, size));
            module::unload_any().unwrap();
        }
    }
}

/// Of one cycle. The median leaves out the first, and those that a timer interrupts.
fn instructions(subject: &str, address: u64, size: u64) -> u64 {
    let (device, mut counts) = (File::open("/dev/sim_bench").unwrap(), [0; ROUNDS as usize]);
    let request = sim_bench_request {
        address,
        size,
        bare: (subject == "floor").into(),
        rounds: ROUNDS,
        counts: counts.as_mut_ptr() as u64,
    };
    // SAFETY: The argument is the one that this ioctl takes, and names an array of that length.
    let result = unsafe { libc::ioctl(device.as_raw_fd(), SIM_BENCH_RUN.into(), &request) };
    assert_eq!(result, 0, "errno {}", sim::errno());
    counts.sort_unstable();
    counts[counts.len() / 2]
}

fn costs(subject: &str, gpu: &GpuBuffer, size: u64) -> String {
    let (calls, trips) = (sim::calls(), sim::count(GPU, "lock_trips"));
    let instructions = instructions(subject, gpu.address, size);
    let calls = sim::calls_since(calls).iter().sum::<u64>() / ROUNDS;
    let trips = (sim::count(GPU, "lock_trips") - trips) / ROUNDS;
    format!("instructions={instructions} calls={calls} trips={trips}")
}

/// What the client holds for its first region.
fn holdings(subject: &str, gpu: &GpuBuffer, size: u64) -> String {
    if subject == "floor" {
        return String::new();
    }
    let template = sim_core_offer {
        irrevocable: 1,
        ..Default::default()
    };
    let before = sim::count(HEAP, "bytes");
    let region = sim::offer_as(template, gpu.address, size).unwrap();
    let (segments, from_slabs) = (region.segment_count, sim::count(HEAP, "bytes") - before);
    // A scatterlist takes each 128 entries from the page allocator, and one of them for the link.
    let pages = segments.saturating_sub(1) / 127;
    format!("segments={segments} bytes={}", from_slabs + pages * 4096)
}

scenarios! {
    fn the_cost_of_a_registration_is_counted() {
        command("modprobe", &["sim_bench"]).unwrap();
        for_each_row(|subject, gpu, size| {
            format!("lean={}", instructions(subject, gpu.address, size))
        });
        sim::set(GPU, "full_get", 1);
        for_each_row(costs);

        sim::set(GPU, "run_pages", 0);
        process::set_limit(libc::RLIMIT_NOFILE, 2 * LIVE_REGIONS);
        module::load();
        let gpu = GpuBuffer::new((LIVE_REGIONS + 1) * PAGE);
        let offers = (1..=LIVE_REGIONS).map(|page| sim::offer(gpu.address + page * PAGE, PAGE));
        let crowd: Vec<_> = offers.map(Result::unwrap).collect();
        let count = instructions("rs_peermem", gpu.address, PAGE);
        println!("contiguous {PAGE} rs_peermem crowded={count}");
        // Newest first, which is the order in which the GPU double finds them soonest.
        crowd.into_iter().rev().for_each(drop);
        module::unload().unwrap();

        sim::set(HEAP, "watch", 1);
        for_each_row(holdings);
    }
}
