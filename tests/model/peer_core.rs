// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The peer-memory core and the NIC, for one memory region.

use crate::backend::{Registration, Settings};
use crate::bindings::rs_reader;
use crate::doubles::core::{Claim, INVALIDATE};
use crate::doubles::kernel::{HOST_NAMESPACE, MODULE_REFERENCES, NO_SCATTERLIST};
use crate::doubles::{gpu, pci};
use crate::runtime::{Errno, Reader, Records};
use crate::stats::{PinKind, Regions, Stats};
use loom::sync::{Condvar, Mutex, MutexGuard};
use std::cell::RefCell;
use std::rc::Rc;

/// B and C differ only in what the model leaves out, so what counts is the flag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    A,
    WithoutFlag,
    WithFlag,
}

/// Who makes the registration fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Setback {
    None,
    Core,
    Iommu,
    Scatterlist,
    Nic,
}

/// The loaded module, and the MR that it may invalidate.
pub struct World {
    generation: Generation,
    stats: Stats,
    _module: Registration,
    mr: RefCell<Option<Rc<Mr>>>,
}

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

impl World {
    pub fn reset(generation: Generation) {
        INVALIDATE.set(Mr::invalidate);
        let stats = Stats::new().unwrap();
        WORLD.set(Some(Rc::new(Self {
            generation,
            _module: Registration::new(stats.clone(), Settings::new(false, false)).unwrap(),
            stats,
            mr: RefCell::default(),
        })));
    }

    pub fn unload() {
        WORLD.take();
    }

    fn get() -> Rc<Self> {
        WORLD.with_borrow(|world| world.clone().unwrap())
    }

    pub(crate) fn pin(kind: PinKind, start: u64) -> Option<Claim> {
        let mut claim = Claim::acquire(kind == PinKind::Callback, start, 1)?;
        claim.get_pages().ok().map(|()| claim)
    }

    pub fn listed_regions() -> String {
        let (file, mut text) = (Regions(Self::get().stats.clone()), String::new());
        let root = Reader(rs_reader {
            pid_namespace: HOST_NAMESPACE,
            euid: 0,
            has_host_sys_admin: false,
        });
        if let Some(position) = file.seek(0, &root) {
            file.show(position, &root, &mut text).unwrap();
        }
        text
    }
}

/// Under `mapping_lock`, or in generation A the client's lock.
#[derive(Default)]
struct Guarded {
    mapped: bool,
    // The rest are generation A's.
    ready: bool,
    invalidated_early: bool,
    unlisted: bool,
}

pub struct Mr {
    generation: Generation,
    start: u64,
    /// Two calls of the core's that overlapped would fail to borrow this.
    region: RefCell<Option<Claim>>,
    lock: Mutex<Guarded>,
    /// In generation A, the first to set this tears the region down.
    ending: Mutex<bool>,
    unlisted: Condvar,
    /// In B and C, whether an invalidation can find the region, and then its client.
    is_listed: Mutex<bool>,
    has_client: Mutex<bool>,
}

impl Mr {
    pub(crate) fn register(kind: PinKind, start: u64, setback: Setback) -> Option<Rc<Self>> {
        let (world, region) = (World::get(), World::pin(kind, start)?);
        if setback == Setback::Core {
            return None;
        }
        let mr = Rc::new(Self {
            generation: world.generation,
            start,
            region: RefCell::new(Some(region)),
            lock: Mutex::default(),
            ending: Mutex::new(false),
            unlisted: Condvar::new(),
            is_listed: Mutex::new(true),
            has_client: Mutex::new(true),
        });
        world.mr.replace(Some(mr.clone()));

        let held = (mr.generation != Generation::A).then(|| mr.lock.lock().unwrap());
        if mr.dma_map(setback).is_err() {
            mr.call(Claim::put_pages);
            drop(held);
            mr.release();
            return None;
        }
        let mut guarded = held.unwrap_or_else(|| mr.lock.lock().unwrap());
        guarded.mapped = true;
        if setback == Setback::Nic || guarded.invalidated_early {
            mr.end(guarded);
            return None;
        }
        guarded.ready = true;
        mr.set_key(true);
        drop(guarded);
        Some(mr)
    }

    fn dma_map(&self, setback: Setback) -> Result<(), Errno> {
        if setback == Setback::Iommu {
            pci::bus(|bus| bus.maps_left = 0);
        }
        NO_SCATTERLIST.set(setback == Setback::Scatterlist);
        self.call(Claim::dma_map).map(drop)
    }

    pub fn deregister(&self) {
        if self.generation == Generation::A && self.is_ending_already() {
            return;
        }
        self.set_key(false);
        self.end(self.lock.lock().unwrap());
    }

    fn end(&self, mut guarded: MutexGuard<'_, Guarded>) {
        let mapped = std::mem::take(&mut guarded.mapped);
        guarded.unlisted = true;
        self.unlisted.notify_all();
        let held = (self.generation == Generation::WithoutFlag).then_some(guarded);
        if mapped {
            self.unmap_and_put();
        }
        drop(held);
        self.release();
    }

    fn invalidate() {
        assert!(
            MODULE_REFERENCES.get() > 0,
            "an invalidation after the client may have gone"
        );
        let mr = World::get().mr.borrow().clone().unwrap();
        if !*mr.is_listed.lock().unwrap() {
            return;
        }
        let mut guarded = mr.lock.lock().unwrap();
        if mr.generation != Generation::A {
            assert!(
                *mr.has_client.lock().unwrap(),
                "the core followed a null pointer"
            );
            if std::mem::take(&mut guarded.mapped) {
                mr.set_key(false);
                if mr.generation == Generation::WithoutFlag {
                    mr.unmap_and_put();
                }
            }
        } else if !guarded.ready {
            guarded.invalidated_early = true;
        } else if mr.is_ending_already() {
            while !guarded.unlisted {
                guarded = mr.unlisted.wait(guarded).unwrap();
            }
        } else {
            mr.set_key(false);
            mr.unmap_and_put();
            mr.release();
        }
    }

    fn is_ending_already(&self) -> bool {
        std::mem::replace(&mut self.ending.lock().unwrap(), true)
    }

    fn set_key(&self, live: bool) {
        gpu::state(|state| {
            match state
                .pins
                .values_mut()
                .find(|pin| pin.range.start == self.start)
            {
                Some(pin) => pin.key_is_live = live,
                None => assert!(!live, "a key became live after its memory was freed"),
            }
        });
    }

    fn call<T>(&self, callback: impl FnOnce(&mut Claim) -> T) -> T {
        callback(self.region.borrow_mut().as_mut().unwrap())
    }

    fn unmap_and_put(&self) {
        self.call(Claim::dma_unmap);
        self.call(Claim::put_pages);
    }

    fn release(&self) {
        *self.is_listed.lock().unwrap() = false;
        drop(self.region.take().unwrap());
        *self.has_client.lock().unwrap() = false;
    }
}
