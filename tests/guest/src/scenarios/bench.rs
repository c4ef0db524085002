// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make bench`. Each line that this prints is a row of figures, which the rig lays out.

use crate::bindings::{sim_bench_request, sim_core_offer, SIM_BENCH_RUN};
use crate::cuda::GpuBuffer;
use crate::harness::command;
use crate::placed::{Gpu, ADDRESS};
use crate::sim::{self, CORE, GIB, GPU, HEAP, MIB, PAGE};
use crate::{module, process};
use std::fs::File;
use std::os::fd::AsRawFd;

/// Each size, with the number of NICs that it is registered with.
const CASES: [(u64, u64); 5] = [(PAGE, 1), (2 * MIB, 1), (64 * MIB, 1), (GIB, 1), (GIB, 8)];
const SUBJECTS: [&str; 3] = ["floor", "nvidia-peermem", "rs_peermem"];
const KINDS: [&str; 2] = ["persistent", "callback"];
/// For the instructions under the core's mutex.
const MUTEX_SIZES: [u64; 4] = [64 * MIB, 256 * MIB, GIB, 4 * GIB];
const PIECE: u64 = 20 * MIB;
const SIZES_IN_PIECES: [u64; 3] = [10 * GIB, 20 * GIB, 40 * GIB];
const LIVE_REGIONS: u64 = 10_000;

struct Row {
    kind: &'static str,
    subject: &'static str,
    address: u64,
    size: u64,
    nics: u64,
}

impl Row {
    fn rounds(&self) -> u64 {
        match self.size > GIB {
            true => 3,
            false => 15,
        }
    }

    /// On a module that is freshly loaded.
    fn print(&self, layout: &str, measure: impl Fn(&Self) -> String) {
        let Self {
            kind,
            subject,
            size,
            nics,
            ..
        } = self;
        // Loaded thus, both modules have a client for each kind of pin.
        if *subject != "floor" {
            std::env::set_var("RIG_SUBJECT", subject);
            module::load_for_callback_pins(0);
        }
        println!("{kind} {layout} {size} {nics} {subject} {}", measure(self));
        module::unload_any().unwrap();
    }
}

/// Runs `measure` for each row of the main table.
fn for_each_row(measure: impl Fn(&Row) -> String) {
    for (layout, run_pages) in [("contiguous", 0), ("scattered", 1)] {
        sim::set(GPU, "run_pages", run_pages);
        let gpu = GpuBuffer::new(GIB);
        let cases = KINDS
            .into_iter()
            .flat_map(|kind| CASES.map(|case| (kind, case)));
        for ((kind, (size, nics)), subject) in cases.flat_map(|case| SUBJECTS.map(|it| (case, it)))
        {
            let address = gpu.address;
            Row {
                kind,
                subject,
                address,
                size,
                nics,
            }
            .print(layout, &measure);
        }
    }
}

fn under_the_mutex() {
    sim::set(GPU, "run_pages", 0);
    let gpu = GpuBuffer::new(4 * GIB);
    for (kind, size) in KINDS
        .into_iter()
        .flat_map(|kind| MUTEX_SIZES.map(|size| (kind, size)))
    {
        for subject in &SUBJECTS[1..] {
            Row {
                kind,
                subject,
                address: gpu.address,
                size,
                nics: 1,
            }
            .print("mutex", |row| {
                instructions(row);
                format!("instructions={}", sim::count(CORE, "acquire_instructions"))
            });
        }
    }
}

/// The simulated GPU has 16 GiB, so the pieces after the first 10 GiB are the same memory again.
fn in_pieces(measure: impl Fn(&Row) -> String) {
    sim::set(GPU, "run_pages", 0);
    let gpu = Gpu::in_pieces(10 * GIB / PIECE, PIECE);
    for offset in (10 * GIB..40 * GIB).step_by(PIECE as usize) {
        gpu.alias(offset, offset % (10 * GIB));
    }
    for (kind, size) in KINDS
        .into_iter()
        .flat_map(|kind| SIZES_IN_PIECES.map(|size| (kind, size)))
    {
        Row {
            kind,
            subject: "rs_peermem",
            address: ADDRESS,
            size,
            nics: 1,
        }
        .print("pieces", &measure);
    }
}

/// Of one cycle. The median leaves out the first, and those that a timer interrupts.
fn instructions(row: &Row) -> u64 {
    let (device, mut counts) = (
        File::open("/dev/sim_bench").unwrap(),
        vec![0; row.rounds() as usize],
    );
    let request = sim_bench_request {
        address: row.address,
        size: row.size,
        bare: (row.subject == "floor").into(),
        revocable: (row.kind == "callback").into(),
        nics: row.nics,
        rounds: row.rounds(),
        counts: counts.as_mut_ptr() as u64,
    };
    // SAFETY: The argument is the one that this ioctl takes, and names an array of that length.
    let result = unsafe { libc::ioctl(device.as_raw_fd(), SIM_BENCH_RUN.into(), &request) };
    assert_eq!(result, 0, "errno {}", sim::errno());
    counts.sort_unstable();
    counts[counts.len() / 2]
}

fn costs(row: &Row) -> String {
    let counters = || ["lock_trips", "pages_got"].map(|name| sim::count(GPU, name));
    let (calls, before) = (sim::calls(), counters());
    let instructions = instructions(row);
    let calls = sim::calls_since(calls).iter().sum::<u64>() / row.rounds();
    let [trips, pages] = [0, 1].map(|index| (counters()[index] - before[index]) / row.rounds());
    format!("instructions={instructions} calls={calls} trips={trips} pages={pages}")
}

/// The client's blocks that are too large for `kmalloc`, which the heap watcher does not see.
fn vmalloc_bytes() -> u64 {
    let areas = std::fs::read_to_string("/proc/vmallocinfo").unwrap();
    let pages_of = |line: &str| {
        line.split(" pages=")
            .nth(1)?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    let ours = areas
        .lines()
        .filter(|line| line.contains("[nvidia_peermem]"));
    ours.filter_map(pages_of).sum::<u64>() * 4096
}

/// What the client and nv-p2p.c hold for the first regions after a load.
fn holdings(row: &Row) -> String {
    if row.subject == "floor" {
        return String::new();
    }
    let template = sim_core_offer {
        irrevocable: (row.kind == "persistent").into(),
        ..Default::default()
    };
    let held = || sim::count(HEAP, "bytes") + sim::count(GPU, "bytes") + vmalloc_bytes();
    let before = held();
    let offers = (0..row.nics).map(|_| sim::offer_as(template, row.address, row.size));
    let regions: Vec<_> = offers.map(Result::unwrap).collect();
    let segments = regions[0].segment_count;
    // A scatterlist takes each 128 entries from the page allocator, and one of them for the link.
    let pages = row.nics * (segments.saturating_sub(1) / 127);
    format!(
        "segments={segments} bytes={}",
        held() - before + pages * 4096
    )
}

/// Counts each size again, with many other regions live.
fn in_a_crowd(kind: &'static str) {
    sim::set(GPU, "run_pages", 0);
    process::set_limit(libc::RLIMIT_NOFILE, 2 * LIVE_REGIONS);
    let value = u8::from(kind == "persistent");
    module::load_with(&[&format!("persistent_api_support={value}")]).unwrap();
    let (gpu, others) = (GpuBuffer::new(GIB), GpuBuffer::new(LIVE_REGIONS * PAGE));
    let offers = (0..LIVE_REGIONS).map(|page| sim::offer(others.address + page * PAGE, PAGE));
    let crowd: Vec<_> = offers.map(Result::unwrap).collect();
    for (size, nics) in CASES {
        let count = instructions(&Row {
            kind,
            subject: "rs_peermem",
            address: gpu.address,
            size,
            nics,
        });
        println!("{kind} contiguous {size} {nics} rs_peermem crowded={count}");
    }
    // Newest first, which is the order in which the model of RM finds them soonest.
    crowd.into_iter().rev().for_each(drop);
    module::unload().unwrap();
}

scenarios!(
    fn the_cost_of_a_registration_is_counted() {
        command("modprobe", &["sim_bench"]).unwrap();
        for_each_row(costs);
        under_the_mutex();
        in_pieces(costs);
        KINDS.into_iter().for_each(in_a_crowd);
        sim::set(HEAP, "watch", 1);
        sim::set(GPU, "count_bytes", 1);
        for_each_row(holdings);
        in_pieces(holdings);
    }
);
