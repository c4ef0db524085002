// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the module's own Rust code through every interleaving of a registration, its end and a
//! free, between a GPU driver and a peer-memory core that have their real locks. Only the module's
//! C files are replaced.

// Some of what the module offers has callers only in the kernel.
#![allow(dead_code, unused_imports, unused_macros)]

include!("../module/module.rs");

#[path = "../module/doubles/mod.rs"]
mod doubles;
mod explore;
mod peer_core;
mod stacks;

use doubles::core::Claim;
use doubles::gpu::{self as driver, PAGE_SIZE};
use doubles::kernel::PID;
use doubles::pci::{bus, FIRST_IOVA, NIC};
use loom::{sync, thread};
use peer_core::{Generation, Mr, Setback, World};
use runtime::Errno;
use stats::PinKind;
use std::ops::Range;

const FIRST: u64 = PAGE_SIZE;
const SECOND: u64 = 4 * PAGE_SIZE;

/// A piece that joins the first allocation.
const NEXT_PIECE: Range<u64> = FIRST + PAGE_SIZE..FIRST + 2 * PAGE_SIZE;

/// A buffer that is large enough for its pin to be shared.
const LARGE: Range<u64> = 256 << 20..512 << 20;

const GENERATIONS: [Generation; 3] = [Generation::A, Generation::WithoutFlag, Generation::WithFlag];

fn against_a_free(generation: Generation, program: impl Fn() + Send + Sync + 'static) {
    explore(generation, None, move || {
        // The module maps for a NIC behind a guest's IOMMU.
        bus(|bus| (bus.next_iova, bus.is_guest) = (Some(FIRST_IOVA), true));
        during_a_free(&program)
    });
}

/// Races `program` against the free of the first allocation.
fn during_a_free(program: impl Fn()) {
    let freer = thread::spawn(|| driver::free(FIRST));
    program();
    freer.join().unwrap();
}

fn explore(
    generation: Generation,
    preemptions: Option<usize>,
    program: impl Fn() + Send + Sync + 'static,
) {
    const ALLOCATIONS: &[Range<u64>] = &[
        FIRST..FIRST + PAGE_SIZE,
        NEXT_PIECE,
        SECOND..SECOND + PAGE_SIZE,
        LARGE,
    ];
    explore::explore(ALLOCATIONS, preemptions, move || {
        World::reset(generation);
        program();
        assert_eq!(World::listed_regions(), "");
        World::unload();
    });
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
            Setback::Iommu,
            Setback::Scatterlist,
            Setback::Nic,
        ] {
            against_a_free(generation, move || {
                register_and_deregister(PinKind::Callback, setback, || ())
            });
        }
    }
}

/// There the map makes a persistent pin, under the core's `mapping_lock`.
#[test]
fn a_free_may_come_while_the_driver_is_asked_about_the_chipset() {
    against_a_free(Generation::WithoutFlag, || {
        bus(|bus| bus.upstream_bridges.remove(&NIC));
        register_and_deregister(PinKind::Callback, Setback::None, || ())
    });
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
            during_a_free(|| {
                let Some(old) = World::pin(PinKind::Callback, FIRST) else {
                    return;
                };
                let newcomer = thread::spawn(move || World::pin(kind, SECOND).unwrap());
                drop(old);
                drop(newcomer.join().unwrap());
            })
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

#[test]
fn a_piece_may_be_freed_at_any_moment_of_a_regions_life() {
    for (revocable, piece) in [(false, FIRST), (true, FIRST), (true, NEXT_PIECE.start)] {
        explore(Generation::WithFlag, None, move || {
            let freer = thread::spawn(move || driver::free(piece));
            if let Some(mut claim) = Claim::acquire(revocable, FIRST, 2 * PAGE_SIZE) {
                if claim.get_pages().is_ok() {
                    let segments = claim.dma_map().unwrap();
                    assert_eq!(
                        (segments[0].address, segments[0].len.into()),
                        (FIRST, 2 * PAGE_SIZE)
                    );
                }
            }
            freer.join().unwrap();
        });
    }
}

#[test]
fn a_free_may_come_between_acquire_and_the_pin_of_a_large_buffer() {
    explore(Generation::WithFlag, None, || {
        let freer = thread::spawn(|| driver::free(LARGE.start));
        if let Some(mut claim) = Claim::acquire(true, LARGE.start, LARGE.end - LARGE.start) {
            assert!(matches!(claim.get_pages(), Ok(()) | Err(Errno::EFAULT)));
        }
        freer.join().unwrap();
    });
}

/// Returns the region, and the bus address at which it starts.
fn map_large_buffer() -> (Claim, u64) {
    let mut claim = Claim::acquire(false, LARGE.start, LARGE.end - LARGE.start).unwrap();
    claim.get_pages().unwrap();
    let address = claim.dma_map().unwrap()[0].address;
    (claim, address)
}

#[test]
fn the_holders_of_a_shared_pin_may_come_and_go_in_any_order() {
    explore(Generation::WithFlag, None, || {
        let first = map_large_buffer();
        let leaver = thread::spawn(move || drop(first));
        drop(map_large_buffer());
        leaver.join().unwrap();
    });
}

#[test]
fn a_region_made_after_its_address_was_reused_never_reaches_old_memory() {
    const MOVED: u64 = 1 << 40;
    explore(Generation::WithFlag, None, || {
        let first = map_large_buffer();
        let reuser = thread::spawn(move || {
            driver::state(|state| state.physical_offset = MOVED);
            drop(first);
        });
        let offset = driver::state(|state| state.physical_offset);
        let (_second, address) = map_large_buffer();
        assert!(
            address >= LARGE.start + offset,
            "a new region reaches old memory"
        );
        reuser.join().unwrap();
    });
}
