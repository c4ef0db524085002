// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the module's own Rust code through every interleaving of a registration, its end and a
//! free, between a GPU driver and a peer-memory core that have their real locks. Only the module's
//! C files are replaced.

// Some of what the module offers has callers only in the kernel.
#![allow(dead_code, unused_imports, unused_macros)]

include!("../host/module.rs");

#[path = "../host/doubles/mod.rs"]
mod doubles;
mod peer_core;

use doubles::gpu::{self as driver, PAGE_SIZE};
use doubles::kernel::{self, DEVICE_REFERENCES, MODULE_REFERENCES, PID, THREADS};
use loom::{sync, thread};
use peer_core::{Generation, Mr, Setback, World};
use runtime::Errno;
use stats::PinKind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

const FIRST: u64 = PAGE_SIZE;
const SECOND: u64 = 4 * PAGE_SIZE;

const GENERATIONS: [Generation; 3] = [Generation::A, Generation::WithoutFlag, Generation::WithFlag];

/// Races `program` against the free of the first allocation, and checks that nothing is left.
fn against_a_free(generation: Generation, program: impl Fn() + Send + Sync + 'static) {
    explore(generation, None, program);
}

fn explore(
    generation: Generation,
    preemptions: Option<usize>,
    program: impl Fn() + Send + Sync + 'static,
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = preemptions;
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    model.check(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        PID.set(1);
        THREADS.take();
        driver::reset(&[FIRST..FIRST + PAGE_SIZE, SECOND..SECOND + PAGE_SIZE]);
        World::reset(generation);

        let freer = thread::spawn(|| driver::free(FIRST));
        program();
        freer.join().unwrap();

        assert_eq!(driver::state(|state| state.pins.len()), 0, "a pin is left");
        assert_eq!(
            MODULE_REFERENCES.get(),
            0,
            "a reference to the module is left"
        );
        assert_eq!(World::listed_regions(), "");
        World::unload();
        assert_eq!((kernel::live_blocks(), DEVICE_REFERENCES.get()), (0, 0));
    });
    let runs = runs.load(Ordering::Relaxed);
    assert!(runs > 1, "there was no race");
    println!("{generation:?}: {runs} interleavings");
}

fn register_and_deregister(kind: PinKind, setback: Setback, meanwhile: impl Fn()) {
    if let Some(mr) = Mr::register(kind, FIRST, setback) {
        meanwhile();
        mr.deregister();
    }
}

#[test]
fn a_free_may_come_at_any_moment_of_a_regions_life() {
    for generation in GENERATIONS {
        against_a_free(generation, || {
            register_and_deregister(PinKind::Callback, Setback::None, || ())
        });
    }
}

#[test]
fn a_free_may_come_at_any_moment_of_a_failed_set_up() {
    for generation in GENERATIONS {
        for setback in [
            Setback::Core,
            Setback::Driver,
            Setback::Scatterlist,
            Setback::Nic,
        ] {
            against_a_free(generation, move || {
                register_and_deregister(PinKind::Callback, setback, || ())
            });
        }
    }
}

#[test]
fn another_process_may_deregister() {
    for generation in GENERATIONS {
        against_a_free(generation, || {
            register_and_deregister(PinKind::Callback, Setback::None, || PID.set(2))
        });
    }
}

#[test]
fn puts_may_fail() {
    for errors in [&[Errno::ENOMEM, Errno::EIO][..], &[Errno::EIO; 5]] {
        let fail = move || driver::state(|state| state.put_errors = errors.to_vec());
        against_a_free(Generation::WithoutFlag, move || {
            register_and_deregister(PinKind::Callback, Setback::None, fail)
        });
    }
}

/// With three tasks, all interleavings would take minutes.
#[test]
fn a_late_put_never_ends_a_newer_pin_at_the_same_address() {
    for kind in [PinKind::Callback, PinKind::Persistent] {
        explore(Generation::WithFlag, Some(3), move || {
            let Some(old) = World::pin(PinKind::Callback, FIRST) else {
                return;
            };
            let newcomer = thread::spawn(move || World::pin(kind, SECOND).unwrap());
            drop(old);
            drop(newcomer.join().unwrap());
        });
    }
}

#[test]
fn a_persistent_pin_takes_no_notice_of_a_free() {
    for generation in GENERATIONS {
        against_a_free(generation, || {
            register_and_deregister(PinKind::Persistent, Setback::None, || PID.set(2))
        });
    }
}
