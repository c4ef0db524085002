// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A GPU driver that panics at any breach of the contract in `rust/gpu/mod.rs`. Each test's thread
//! has its own.

#[path = "../../../rust/gpu/layout.rs"]
pub mod layout;

pub(crate) use layout::{Error, PinKind};

use crate::runtime::{Errno, PciDevice, MODULE_REFERENCES, PID};
use crate::Mutex;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

pub const PAGE_SIZE: u64 = 64 << 10;
pub const MAX_PIN_BYTES: u64 = 2 << 40;

#[derive(Clone, Copy)]
pub struct FreeCallback(pub fn(u64));

pub struct Record {
    /// The address of the table, which is used again as soon as it is free.
    table: usize,
    serial: u64,
    pid: i32,
    pub range: Range<u64>,
    callback: Option<(FreeCallback, u64)>,
    /// Whether a NIC can reach the memory.
    pub key_is_live: bool,
}

#[derive(Default)]
pub(crate) struct State {
    pub allocations: Vec<Range<u64>>,
    pub pins: Vec<Record>,
    /// What the next mapping returns. By default, the pin's own address.
    pub dma_addresses: Option<Vec<u64>>,
    pub map_error: Option<Errno>,
    /// For the next puts, last first.
    pub put_errors: Vec<Errno>,
    last_serial: u64,
}

#[derive(Default)]
struct Driver {
    /// The lock that the real driver has.
    lock: Mutex<()>,
    /// Never held for longer than one access, so that the model checker sees each.
    state: Mutex<State>,
}

thread_local! {
    static DRIVER: RefCell<Rc<Driver>> = RefCell::default();
}

fn driver() -> Rc<Driver> {
    DRIVER.with_borrow(Rc::clone)
}

pub fn reset(allocations: &[Range<u64>]) {
    DRIVER.set(Rc::default());
    state(|state| state.allocations = allocations.to_vec());
}

pub(crate) fn state<T>(access: impl FnOnce(&mut State) -> T) -> T {
    access(&mut driver().state.lock().unwrap())
}

fn locked<T>(work: impl FnOnce() -> T) -> T {
    let driver = driver();
    let _guard = driver.lock.lock().unwrap();
    work()
}

/// `cudaFree` of the allocation at `start`.
pub fn free(start: u64) {
    locked(|| {
        let doomed: Vec<_> = state(|state| {
            state
                .allocations
                .retain(|allocation| allocation.start != start);
            let pins = state.pins.iter().filter(|pin| pin.range.start == start);
            pins.filter_map(|pin| Some((pin.serial, pin.callback?)))
                .collect()
        });
        for (serial, (callback, token)) in doomed {
            assert!(
                MODULE_REFERENCES.get() > 0,
                "a callback into a module that may be gone"
            );
            callback.0(token);
            let pin = state(|state| state.pins.remove(state.index_of(serial).unwrap()));
            assert!(!pin.key_is_live, "memory was freed under a live key");
        }
    });
}

impl State {
    fn index_of(&self, serial: u64) -> Option<usize> {
        self.pins.iter().position(|pin| pin.serial == serial)
    }
}

#[track_caller]
fn assert_live(serial: u64, what: &str) {
    assert!(
        state(|state| state.index_of(serial).is_some()),
        "{what} after it was freed"
    );
}

pub struct Pin {
    table: usize,
    serial: u64,
    start: u64,
}

impl Pin {
    pub(crate) fn persistent(start: u64, len: u64) -> Result<Self, Errno> {
        Self::get(start, len, None)
    }

    pub(crate) fn with_callback(
        start: u64,
        len: u64,
        on_free: FreeCallback,
        token: u64,
    ) -> Result<Self, Errno> {
        Self::get(start, len, Some((on_free, token)))
    }

    fn get(start: u64, len: u64, callback: Option<(FreeCallback, u64)>) -> Result<Self, Errno> {
        assert!(
            len > 0 && (start | len) % PAGE_SIZE == 0,
            "a pin of {len:#x} at {start:#x}"
        );
        let range = start..start.checked_add(len).expect("no overflow");
        let get = |state: &mut State| {
            let holds =
                |allocation: &&Range<u64>| allocation.start <= start && range.end <= allocation.end;
            state.allocations.iter().find(holds).ok_or(Errno::EINVAL)?;
            let table = (0..)
                .find(|table| state.pins.iter().all(|pin| pin.table != *table))
                .unwrap();
            state.last_serial += 1;
            let (serial, pid) = (state.last_serial, PID.get());
            state.pins.push(Record {
                table,
                serial,
                pid,
                range,
                callback,
                key_is_live: false,
            });
            Ok(Self {
                table,
                serial,
                start,
            })
        };
        locked(|| state(get))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        assert_live(self.serial, "a table was read");
        Ok(())
    }

    /// A table that is freed on the way here is the one window that no caller can close.
    pub(crate) fn map(&self, _device: PciDevice) -> Result<DmaMapping, Errno> {
        let map = |state: &mut State| {
            state.index_of(self.serial).ok_or(Errno::EINVAL)?;
            state.map_error.take().map_or(Ok(()), Err)?;
            let addresses = state.dma_addresses.take().unwrap_or(vec![self.start]);
            Ok(DmaMapping {
                serial: self.serial,
                addresses,
            })
        };
        locked(|| state(map))
    }

    pub(crate) fn put(self) -> Result<(), (Self, Errno)> {
        let put = |state: &mut State| {
            state.put_errors.pop().map_or(Ok(()), Err)?;
            let is_found = |pin: &Record| {
                pin.table == self.table && (pin.callback.is_none() || pin.pid == PID.get())
            };
            if let Some(index) = state.pins.iter().position(is_found) {
                let pin = state.pins.remove(index);
                assert_eq!(pin.serial, self.serial, "a put ended another pin");
                assert!(!pin.key_is_live, "a pin was put under a live key");
            }
            Ok(())
        };
        locked(|| state(put)).map_err(|errno| (self, errno))
    }
}

pub struct DmaMapping {
    serial: u64,
    addresses: Vec<u64>,
}

impl DmaMapping {
    pub(crate) fn addresses(&self) -> Result<&[u64], Error> {
        assert_live(self.serial, "a mapping was read");
        Ok(&self.addresses)
    }

    pub(crate) fn unmap(self, _pin: &Pin) -> Result<(), Errno> {
        assert_live(self.serial, "a mapping was unmapped");
        Ok(())
    }
}
