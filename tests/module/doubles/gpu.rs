// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPU driver. Rust never follows its pointers, so each is a number: a table's is its serial
//! number and its "address", and a mapping's is a serial number.

use super::kernel::{lock, MODULE_REFERENCES, PID};
use super::pci::{bus, Bus};
use crate::bindings::rs_p2p_free_handler;
use crate::runtime::Errno;
use crate::sync::Mutex;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::rc::Rc;

pub const PAGE_SIZE: u64 = 64 << 10;
pub const VERSION: u32 = 0x2_0003;

#[no_mangle]
static rs_p2p_has_persistent_pins: bool = true;
#[no_mangle]
static rs_p2p_has_callback_pins: bool = true;
#[no_mangle]
static rs_p2p_expected_table_version: u32 = VERSION;
#[no_mangle]
static rs_p2p_expected_mapping_version: u32 = VERSION;
#[no_mangle]
static rs_p2p_expected_page_size: u32 = 1;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Table {
    /// It is used again as soon as it is free, and is all that the driver goes by.
    address: u32,
    serial: u32,
}

pub struct Pin {
    table: Table,
    pid: i32,
    pub range: Range<u64>,
    /// Of the first page. The others follow it.
    physical_address: u64,
    gpu_uuid: &'static [u8; 16],
    token: Option<u64>,
    pub mappings: Vec<(u64, Vec<u64>)>,
    /// Whether a NIC can reach the memory.
    pub key_is_live: bool,
}

#[derive(Default)]
pub(crate) struct State {
    /// In the order of their addresses.
    pub allocations: Vec<Range<u64>>,
    /// How far new pins' pages lie from their virtual addresses. A change stands for other memory.
    pub physical_offset: u64,
    /// New pins from this address on are on another GPU.
    pub second_gpu_from: Option<u64>,
    /// The start of an allocation, and what each get in it returns.
    pub refused_piece: Option<(u64, Errno)>,
    /// By the address of their table.
    pub pins: BTreeMap<u32, Pin>,
    free_addresses: BTreeSet<u32>,
    /// Calls so far.
    pub gets: u64,
    pub maps: u64,
    /// What the next mapping returns. By default, the pages' bus addresses.
    pub dma_addresses: Option<Vec<u64>>,
    pub map_error: Option<Errno>,
    /// For the next puts, last first.
    pub put_errors: Vec<Errno>,
    pub table_version: Option<u32>,
    /// Whether each get of a callback pin meets a free before it arms the callback, and so leaks.
    pub loses_tables: bool,
    pub tables_lost: u64,
    /// As for a coherent GPU whose memory the driver manages.
    pub refuses_callback_pins: bool,
    /// Whether a get that fails leaves a null pointer, as no known driver's does.
    pub always_clears: bool,
    /// In bytes, whether or not it succeeded.
    pub longest_get: u64,
    last_serial: u32,
}

#[derive(Default)]
struct Driver {
    rm_lock: Mutex<()>,
    /// Taken for each access to `state`, so that the model checker sees it.
    access: Mutex<()>,
    state: RefCell<State>,
}

thread_local! {
    static DRIVER: RefCell<Rc<Driver>> = RefCell::default();
    static HANDLER: Cell<(rs_p2p_free_handler, *const c_void)> = const { Cell::new((None, std::ptr::null())) };
}

fn driver() -> Rc<Driver> {
    DRIVER.with_borrow(Rc::clone)
}

pub fn reset(allocations: &[Range<u64>]) {
    DRIVER.set(Rc::default());
    bus(|bus| *bus = Bus::default());
    let allocations = allocations.iter().filter(|it| !it.is_empty());
    state(|state| state.allocations = allocations.cloned().collect());
}

pub(crate) fn state<T>(access: impl FnOnce(&mut State) -> T) -> T {
    let driver = driver();
    let _access = lock(&driver.access);
    peek(access)
}

/// For the further fields of a struct whose version has just been read.
fn peek<T>(access: impl FnOnce(&mut State) -> T) -> T {
    access(&mut driver().state.borrow_mut())
}

pub fn has_live_key(physical_address: u64) -> bool {
    let is_live = |pin: &Pin| pin.physical_address == physical_address && pin.key_is_live;
    peek(|state| state.pins.values().any(is_live))
}

pub fn under_rm_lock<T>(work: impl FnOnce() -> T) -> T {
    let driver = driver();
    let _rm_lock = lock(&driver.rm_lock);
    work()
}

fn call(work: impl FnOnce(&mut State) -> Result<(), Errno>) -> c_int {
    under_rm_lock(|| state(work)).map_or_else(Errno::status, |()| 0)
}

/// `cudaFree` of the allocation at `start`.
pub fn free(start: u64) {
    under_rm_lock(|| {
        let doomed: Vec<_> = state(|state| {
            state
                .allocations
                .retain(|allocation| allocation.start != start);
            let pins = state.pins.values().filter(|pin| pin.range.start == start);
            pins.filter_map(|pin| Some((pin.table, pin.token?)))
                .collect()
        });
        for (table, token) in doomed {
            assert!(
                MODULE_REFERENCES.get() > 0,
                "a callback into a module that may be gone"
            );
            let (handler, data) = HANDLER.get();
            unsafe { handler.unwrap()(data, token) };
            let pin = state(|state| state.remove(table.address));
            assert!(!pin.key_is_live, "memory was freed under a live key");
        }
    });
}

impl State {
    fn find(&mut self, table: Table) -> Option<&mut Pin> {
        self.pins
            .get_mut(&table.address)
            .filter(|pin| pin.table == table)
    }

    fn read(&mut self, table: Table) -> &Pin {
        self.find(table)
            .expect("a table was read after it was freed")
    }

    fn remove(&mut self, address: u32) -> Pin {
        self.free_addresses.insert(address);
        self.pins.remove(&address).unwrap()
    }

    fn addresses(&self, mapping: u64) -> &[u64] {
        let mut all = self.pins.values().flat_map(|pin| &pin.mappings);
        let found = all.find(|(serial, _)| *serial == mapping);
        &found.expect("a mapping was read after it was freed").1
    }

    fn get(&mut self, start: u64, len: u64, token: Option<u64>) -> Result<Table, Errno> {
        assert!(
            len > 0 && (start | len) % PAGE_SIZE == 0,
            "a pin of {len:#x} at {start:#x}"
        );
        self.gets += 1;
        self.longest_get = self.longest_get.max(len);
        let last = start.checked_add(len - 1).expect("no overflow");
        let range = start..last.checked_add(1).ok_or(Errno::EINVAL)?;
        let index = self.allocations.partition_point(|it| it.end <= start);
        let holds = |it: &&Range<u64>| it.start <= start && range.end <= it.end;
        let allocation = self
            .allocations
            .get(index)
            .filter(holds)
            .ok_or(Errno::EINVAL)?;
        if let Some((_, errno)) = self.refused_piece.filter(|it| it.0 == allocation.start) {
            return Err(errno);
        }
        let address = self
            .free_addresses
            .pop_first()
            .unwrap_or(self.pins.len() as u32);
        self.last_serial += 1;
        let table = Table {
            address,
            serial: self.last_serial,
        };
        self.pins.insert(
            address,
            Pin {
                table,
                pid: PID.get(),
                range,
                physical_address: start + self.physical_offset,
                gpu_uuid: if self.second_gpu_from.is_some_and(|from| start >= from) {
                    &[2; 16]
                } else {
                    &[1; 16]
                },
                token,
                mappings: Vec::new(),
                key_is_live: false,
            },
        );
        Ok(table)
    }

    fn put(&mut self, table: Table) -> Result<(), Errno> {
        self.put_errors.pop().map_or(Ok(()), Err)?;
        let is_found = |pin: &Pin| pin.token.is_none() || pin.pid == PID.get();
        if self.pins.get(&table.address).is_some_and(is_found) {
            let pin = self.remove(table.address);
            assert!(pin.table == table, "a put ended another pin");
            assert!(!pin.key_is_live, "a pin was put under a live key");
            assert!(pin.mappings.is_empty(), "a pin was put before its unmap");
        }
        Ok(())
    }
}

#[no_mangle]
extern "C" fn rs_p2p_set_free_handler(handler: rs_p2p_free_handler, data: *const c_void) -> c_int {
    if HANDLER.get().0.is_some() {
        return -libc::EBUSY;
    }
    HANDLER.set((handler, data));
    0
}

#[no_mangle]
extern "C" fn rs_p2p_clear_free_handler() {
    HANDLER.set((None, std::ptr::null()));
}

#[no_mangle]
unsafe extern "C" fn rs_p2p_get_persistent(start: u64, len: u64, out: *mut Table) -> c_int {
    call(|state| state.get(start, len, None).map(|table| out.write(table)))
}

#[no_mangle]
unsafe extern "C" fn rs_p2p_get_with_callback(
    start: u64,
    len: u64,
    out: *mut Table,
    token: u64,
) -> c_int {
    call(|state| {
        let left = |serial| Table { address: 0, serial };
        out.write(left(if state.always_clears { 0 } else { u32::MAX }));
        if state.refuses_callback_pins && start != PAGE_SIZE.wrapping_neg() {
            return Err(Errno::EOPNOTSUPP);
        }
        let table = state.get(start, len, Some(token))?;
        out.write(table);
        if state.loses_tables {
            state.remove(table.address);
            state.tables_lost += 1;
            out.write(left(0));
            return Err(Errno::EINVAL);
        }
        Ok(())
    })
}

#[no_mangle]
extern "C" fn rs_p2p_put_persistent(_start: u64, table: Table) -> c_int {
    call(|state| {
        state.read(table);
        state.put(table)
    })
}

#[no_mangle]
extern "C" fn rs_p2p_put_with_callback(_start: u64, table: Table) -> c_int {
    call(|state| state.put(table))
}

/// As drivers up to 595 do from Linux 6.12, this returns bus addresses whatever the IOMMU does.
#[no_mangle]
unsafe extern "C" fn rs_p2p_map(_device: *mut c_void, table: Table, out: *mut u64) -> c_int {
    call(|state| {
        let pin = state.find(table).expect("a map of a freed table");
        assert!(pin.token.is_none(), "a map of a callback pin");
        state.maps += 1;
        state.map_error.take().map_or(Ok(()), Err)?;
        let pin = state.pins.get_mut(&table.address).unwrap();
        let pages =
            (pin.physical_address + bus(|bus| bus.bus_offset)..).step_by(PAGE_SIZE as usize);
        let own = || {
            pages
                .take(((pin.range.end - pin.range.start) / PAGE_SIZE) as usize)
                .collect()
        };
        let addresses = state.dma_addresses.take().unwrap_or_else(own);
        state.last_serial += 1;
        pin.mappings.push((state.last_serial.into(), addresses));
        out.write(state.last_serial.into());
        Ok(())
    })
}

#[no_mangle]
extern "C" fn rs_p2p_unmap(_device: *mut c_void, table: Table, mapping: u64) -> c_int {
    state(|state| {
        let pin = state.find(table);
        let mappings = &mut pin
            .expect("a mapping was unmapped after it was freed")
            .mappings;
        let index = mappings.iter().position(|(serial, _)| *serial == mapping);
        mappings.remove(index.expect("an unmap of another pin's mapping"));
    });
    0
}

#[no_mangle]
extern "C" fn rs_p2p_table_version(table: Table) -> u32 {
    state(|state| {
        state.read(table);
        state.table_version.unwrap_or(VERSION)
    })
}

#[no_mangle]
extern "C" fn rs_p2p_table_page_size(_table: Table) -> u32 {
    rs_p2p_expected_page_size
}

#[no_mangle]
extern "C" fn rs_p2p_table_entries(table: Table) -> u32 {
    let range = peek(|state| state.read(table).range.clone());
    ((range.end - range.start) / PAGE_SIZE) as u32
}

#[no_mangle]
extern "C" fn rs_p2p_table_gpu_uuid(table: Table) -> *const u8 {
    peek(|state| state.read(table).gpu_uuid.as_ptr())
}

#[no_mangle]
extern "C" fn rs_p2p_table_physical_address(table: Table, index: u32) -> u64 {
    // The first page is where the model checker may let another task in.
    if index == 0 {
        state(|_| ());
    }
    assert!(index < rs_p2p_table_entries(table));
    peek(|state| state.read(table).physical_address + u64::from(index) * PAGE_SIZE)
}

#[no_mangle]
extern "C" fn rs_p2p_mapping_version(mapping: u64) -> u32 {
    state(|state| _ = state.addresses(mapping));
    VERSION
}

#[no_mangle]
extern "C" fn rs_p2p_mapping_page_size(_mapping: u64) -> u32 {
    rs_p2p_expected_page_size
}

#[no_mangle]
extern "C" fn rs_p2p_mapping_entries(mapping: u64) -> u32 {
    peek(|state| state.addresses(mapping).len() as u32)
}

#[no_mangle]
extern "C" fn rs_p2p_mapping_addresses(mapping: u64) -> *const u64 {
    peek(|state| state.addresses(mapping).as_ptr())
}
