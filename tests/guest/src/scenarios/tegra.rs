// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Jetson's nv-p2p, whose GPU memory is ordinary pages.

use crate::sim::{self, BUS, GPU};
use crate::{bytes, child, module, race};
use std::time::Duration;
use std::{ptr, slice, thread};

const PAGE: u64 = 4096;

/// Memory with the flags that nvmap gives the GPU's. Its pages are touched out of order, so that
/// few are adjacent.
struct Memory(&'static mut [u8]);

impl Memory {
    fn new(pages: u64) -> Self {
        let (len, flags) = (
            (pages * PAGE) as usize,
            libc::MAP_SHARED | libc::MAP_ANONYMOUS,
        );
        // SAFETY: A new mapping of that length is ours alone until it is dropped.
        let bytes = unsafe {
            let start = libc::mmap(
                ptr::null_mut(),
                len,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            );
            assert_eq!(libc::madvise(start, len, libc::MADV_DONTFORK), 0);
            slice::from_raw_parts_mut(start.cast(), len)
        };
        bytes
            .chunks_mut(PAGE as usize)
            .rev()
            .for_each(|page| page.fill(0xee));
        Self(bytes)
    }

    fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    fn offer(&self) -> Result<sim::Region, i32> {
        sim::offer(self.address(), self.0.len() as u64)
    }

    fn split(mut self, pages: u64) -> (Self, Self) {
        let (first, rest) = std::mem::take(&mut self.0).split_at_mut((pages * PAGE) as usize);
        (Self(first), Self(rest))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: These pages are ours, and nothing uses them after this.
        unsafe { libc::munmap(self.0.as_mut_ptr().cast(), self.0.len()) };
    }
}

fn load() {
    sim::set(BUS, "gpu_is_in_ram", 1);
    module::load();
}

/// Leaves a region to the process's exit, which ends its address space before its files.
pub fn register_and_exit() {
    let memory = Memory::new(4);
    std::mem::forget((memory.offer().unwrap(), memory));
}

scenarios!(
    fn jetsons_pages_are_reached_to_the_byte() {
        load();
        assert_eq!(&module::status()["pins"], "persistent");
        let (memory, payload) = (Memory::new(40), bytes::noise(30 * PAGE));
        let region = sim::offer(memory.address() + PAGE + 5, 30 * PAGE).unwrap();
        assert_eq!(module::regions()[0].number("pinned_bytes"), 31 * PAGE);

        region.write(5, &payload);
        let mut expected = vec![0xee; memory.0.len()];
        expected[PAGE as usize + 5..][..payload.len()].copy_from_slice(&payload);
        assert!(memory.0 == expected);
        memory.0[2 * PAGE as usize..][..3].copy_from_slice(b"gpu");
        assert_eq!(region.read(PAGE, 3), b"gpu");
        drop(region);
        module::assert_idle();
    }

    fn jetsons_put_fires_the_callback_and_nothing_hangs() {
        load();
        let (memory, before) = (Memory::new(4), sim::count(GPU, "callbacks"));
        let region = memory.offer().unwrap();
        assert_eq!(sim::count(GPU, "callbacks"), before);
        drop(region);
        assert_eq!(sim::count(GPU, "callbacks"), before + 1);
        module::assert_idle();
    }

    fn on_jetson_a_region_outlasts_a_neighbours_unmapping_and_its_own() {
        load();
        let ((neighbour, memory), before) = (Memory::new(4).split(1), sim::count(GPU, "callbacks"));
        let region = memory.offer().unwrap();
        drop(neighbour);
        assert_eq!(sim::count(GPU, "callbacks"), before + 1);
        region.write(0, b"nic");
        assert_eq!(&memory.0[..3], b"nic");
        drop(memory);
        assert_eq!(region.read(0, 3), b"nic");
        drop(region);
        module::assert_idle();
    }

    /// An idle CPU or two may hold a reference, so each way is taken many times over.
    fn jetsons_put_leaves_the_mm_its_references_however_the_memory_goes() {
        const TIMES: u64 = 12;
        let ways: [fn(Memory, sim::Region); 3] = [
            |memory, region| drop((region, memory)),
            |memory, region| drop((memory, region)),
            |memory, region| {
                let put = race::pause_at("put-begun", || thread::spawn(|| drop(region)));
                drop(memory);
                race::resume();
                put.join().unwrap();
            },
        ];
        load();
        let before = sim::count(GPU, "readers_mm_count");
        for way in ways {
            for _ in 0..TIMES {
                let memory = Memory::new(2);
                let region = memory.offer().unwrap();
                way(memory, region);
            }
            // The kernel drops the driver's reference after a grace period.
            thread::sleep(Duration::from_millis(500));
            race::wait_until("the count is back", || {
                sim::count(GPU, "readers_mm_count").abs_diff(before) <= 2
            });
        }
        assert!(child::in_role("tegra").status().unwrap().success());
        module::assert_idle();
    }

    fn on_jetson_host_memory_that_the_core_refused_is_not_taken() {
        load();
        static CONSTANT: [u8; 4] = *b"text";
        let (private, read_only) = (vec![1u8; 2 * PAGE as usize], Memory::new(1));
        // SAFETY: The page is ours, and is not written after this.
        unsafe { libc::mprotect(read_only.0.as_mut_ptr().cast(), 1, libc::PROT_READ) };
        let before = sim::count(GPU, "gets");
        for pointer in [CONSTANT.as_ptr(), private.as_ptr(), read_only.0.as_ptr()] {
            assert_eq!(sim::offer(pointer as u64, 4).unwrap_err(), sim::DECLINED);
        }
        assert_eq!(sim::count(GPU, "gets"), before);
    }

    fn each_refusal_on_jetson_has_its_cause() {
        load();
        let refused = |result: Result<sim::Region, i32>, errno: i32, cause: &str| {
            assert_eq!(result.unwrap_err(), errno);
            assert_eq!(&module::failures().pop().unwrap()["cause"], cause);
            module::assert_idle();
        };
        let (memory, hole) = Memory::new(3).split(2);
        let (start, end) = (memory.address(), hole.address());
        drop(hole);
        refused(sim::offer(end, PAGE), sim::DECLINED, "not-gpu-memory");
        refused(
            sim::offer(start, 3 * PAGE),
            libc::EINVAL,
            "spans-allocations",
        );
        refused(
            sim::offer(start + 1, 2 << 30),
            libc::E2BIG,
            "range-too-long",
        );
        sim::set(GPU, "mapping_entries_short", 1);
        refused(memory.offer(), libc::EPROTO, "page-count");
        sim::set(GPU, "map_nothing", 1);
        refused(memory.offer(), libc::EIO, "driver-error");
    }
);
