// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Makes two things meet at a chosen point inside the doubles.

use crate::bindings::SIM_PATIENCE_SECONDS;
use crate::module;
use crate::sim::{self, BUS, CORE};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, panic, process, thread};

pub const PATIENCE: Duration = Duration::from_secs(SIM_PATIENCE_SECONDS as u64);

/// The points of a registration at which a callback is armed, in order.
pub const WHILE_REGISTERING: [&str; 4] = ["get-done", "acquired", "got-pages", "mapped"];
pub const WHILE_DEREGISTERING: [&str; 4] =
    ["before-unmap", "before-put", "put-begun", "before-release"];

/// A generation of the core, and the `peerdirect_support` that it is given.
#[derive(Clone, Copy, Debug)]
pub struct Core {
    pub generation: char,
    honours_flags: bool,
    peerdirect_support: u8,
}

impl Core {
    pub const A: Self = Self {
        generation: 'A',
        honours_flags: false,
        peerdirect_support: 1,
    };
    pub const EARLY_B: Self = Self {
        generation: 'B',
        honours_flags: false,
        peerdirect_support: 0,
    };
    pub const LATE_B: Self = Self {
        honours_flags: true,
        ..Self::EARLY_B
    };
    pub const C: Self = Self {
        generation: 'C',
        ..Self::LATE_B
    };
    pub const C_WITHOUT_FLAG: Self = Self {
        peerdirect_support: 1,
        ..Self::C
    };
    pub const ALL: [Self; 5] = [
        Self::A,
        Self::EARLY_B,
        Self::LATE_B,
        Self::C,
        Self::C_WITHOUT_FLAG,
    ];

    pub fn select(self) {
        module::unload_any().unwrap();
        sim::set(CORE, "generation", self.generation);
        sim::set(CORE, "honours_flags", u8::from(self.honours_flags));
    }

    /// Loads the module afresh on this core, for callback pins.
    pub fn load(self) {
        self.select();
        module::load_for_callback_pins(self.peerdirect_support);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Has `start` set something going, and returns once that has stopped at `point`.
pub fn pause_at<T>(point: &str, start: impl FnOnce() -> T) -> T {
    sim::set(BUS, "pause_at", point);
    let started = start();
    wait_until(point, || sim::count(BUS, "paused") == 1);
    started
}

pub fn resume() {
    sim::set(BUS, "paused", 0);
}

/// Runs `action` in a thread, and `meanwhile` on the main thread while that is stopped at `point`.
/// The action goes on when `meanwhile` is done, or is waiting for it in the kernel.
pub fn at<T: Send>(point: &str, action: impl FnOnce() -> T + Send, meanwhile: impl FnOnce()) -> T {
    let done = AtomicBool::new(false);
    let result = thread::scope(|scope| {
        let action = pause_at(point, || scope.spawn(action));
        scope.spawn(|| {
            let mut samples_blocked = 0;
            wait_until("the other party is done or blocked", || {
                samples_blocked = if main_thread_is_blocked() {
                    samples_blocked + 1
                } else {
                    0
                };
                done.load(Ordering::SeqCst) || samples_blocked == 20
            });
            // If it is blocked, the two race from here, and a table may end under a put.
            sim::allow_races(!done.load(Ordering::SeqCst));
            resume();
        });
        meanwhile();
        done.store(true, Ordering::SeqCst);
        action
            .join()
            .unwrap_or_else(|panic| panic::resume_unwind(panic))
    });
    sim::allow_races(false);
    result
}

fn main_thread_is_blocked() -> bool {
    let stat = fs::read_to_string(format!("/proc/self/task/{}/stat", process::id())).unwrap();
    stat.contains(") D ")
}
