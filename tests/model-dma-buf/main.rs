// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the dma-buf backend's own Rust code through every interleaving of exports, importers and a
//! free, with the RM lock and the dma-buf's reservation lock. Only the module's C files are
//! replaced.

// Some of what the module offers has callers only in the kernel.
#![allow(dead_code, unused_imports, unused_macros)]

include!("../module/module.rs");

#[path = "../module/doubles/mod.rs"]
mod doubles;
#[path = "../model/explore.rs"]
mod explore;
mod kernel;
#[path = "../model/stacks.rs"]
mod stacks;

use backend::{Registration, Settings};
use doubles::gpu::{self as driver, PAGE_SIZE};
use doubles::pci::{bus, FIRST_IOVA, GPU, NIC, OTHER_NIC};
use kernel::{DmaBuf, PINNED_VM};
use loom::{sync, thread};
use runtime::Errno;
use stats::Stats;
use std::ops::Range;
use std::rc::Rc;

/// Large enough for its pin to be shared.
const BUFFER: Range<u64> = 256 << 20..512 << 20;

const NEXT_PIECE: Range<u64> = BUFFER.end..BUFFER.end + PAGE_SIZE;

fn explore(program: fn()) {
    explore_with(None, program);
}

fn explore_with(preemptions: Option<usize>, program: fn()) {
    explore::explore(&[BUFFER, NEXT_PIECE], preemptions, move || {
        let _module = Registration::new(Stats::new().unwrap(), Settings::new(false, true)).unwrap();
        program();
        assert_eq!(PINNED_VM.get(), 0, "a charge is left");
    });
}

fn export_a_page() -> Rc<DmaBuf> {
    DmaBuf::export(BUFFER.start, PAGE_SIZE).unwrap().into()
}

fn export_the_buffer() -> Result<DmaBuf, Errno> {
    DmaBuf::export(BUFFER.start, BUFFER.end - BUFFER.start)
}

#[test]
fn the_gpu_driver_may_attach_with_the_rm_lock_held_while_a_nic_does() {
    explore(|| {
        let buffer = export_a_page();
        let theirs = buffer.clone();
        let importer =
            thread::spawn(move || driver::under_rm_lock(|| theirs.attach(GPU, false).err()));
        assert_eq!(buffer.attach(NIC, true).unwrap().map(), BUFFER.start);
        assert_eq!(importer.join().unwrap(), Some(Errno::EOPNOTSUPP));
    });
}

/// Both NICs are behind an IOMMU, in a guest. Without a bound on preemptions this takes minutes.
#[test]
fn an_attachment_keeps_its_devices_mapping_while_others_come_and_go() {
    fn attach_and_check(buffer: &DmaBuf, device: usize) {
        let attachment = buffer.attach(device, true).unwrap();
        let address = attachment.map();
        let is_mapped = bus(|bus| {
            bus.mappings
                .iter()
                .any(|it| (it.device, it.address) == (device, address))
        });
        assert!(
            is_mapped,
            "an importer has addresses that are not mapped for it"
        );
    }
    fn beside(other_device: usize) {
        bus(|bus| (bus.next_iova, bus.is_guest) = (Some(FIRST_IOVA), true));
        let buffer = export_a_page();
        let theirs = buffer.clone();
        let other = thread::spawn(move || attach_and_check(&theirs, other_device));
        attach_and_check(&buffer, NIC);
        other.join().unwrap();
        assert_eq!(
            bus(|bus| bus.mappings.len()),
            0,
            "a mapping outlived its attachments"
        );
    }
    explore_with(Some(5), || beside(NIC));
    explore_with(Some(5), || beside(OTHER_NIC));
}

#[test]
fn a_free_may_come_at_any_moment_of_an_exports_life() {
    explore(|| {
        let freer = thread::spawn(|| driver::free(BUFFER.start));
        if let Ok(buffer) = export_the_buffer() {
            assert_eq!(buffer.attach(NIC, true).unwrap().map(), BUFFER.start);
        }
        freer.join().unwrap();
    });
}

#[test]
fn an_export_may_be_released_while_another_comes_to_share_its_pin() {
    explore(|| {
        let first = export_the_buffer().unwrap();
        let leaver = thread::spawn(move || drop(first));
        let second = export_the_buffer().unwrap();
        assert_eq!(second.attach(NIC, true).unwrap().map(), BUFFER.start);
        drop(second);
        leaver.join().unwrap();
    });
}

#[test]
fn a_piece_may_be_freed_at_any_moment_of_an_exports_life() {
    explore(|| {
        let freer = thread::spawn(|| driver::free(NEXT_PIECE.start));
        let start = NEXT_PIECE.start - PAGE_SIZE;
        if let Ok(buffer) = DmaBuf::export(start, 2 * PAGE_SIZE) {
            assert_eq!(buffer.attach(NIC, true).unwrap().map(), start);
        }
        freer.join().unwrap();
    });
}
