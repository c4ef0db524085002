// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `gpu/` does for safe code that uses it in other ways than the backends do.

use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::doubles::kernel::{self, DEVICE_REFERENCES, MODULE_REFERENCES, PID};
use crate::gpu::callback::{CallbackPin, CallbackTable, Invalidate};
use crate::gpu::{Error, Event, Mapping, Observer, PageRange};
use crate::runtime::{Arc, PciDevice};
use crate::support::pins;

struct Ignore;

impl Observer for Ignore {
    fn notify(&mut self, _event: Event) {}
}

impl Invalidate for Ignore {
    fn invalidate(self) {}
}

fn set_up() -> (Arc<CallbackTable<Ignore, Ignore>>, PageRange) {
    gpu::reset(&[PAGE_SIZE..2 * PAGE_SIZE, 0..0]);
    let table = Arc::new(CallbackTable::new().unwrap()).unwrap();
    (table, PageRange::covering(PAGE_SIZE, 1).unwrap())
}

fn device() -> PciDevice {
    // SAFETY: The double takes any pointer for a device.
    unsafe { PciDevice::from_device(std::ptr::dangling_mut()) }.unwrap()
}

#[test]
fn a_persistent_pin_ends_its_mappings_and_their_references_when_dropped() {
    let (table, pages) = set_up();
    let mut pin = table.pin_persistent(pages, Ignore).unwrap();
    for index in [3, 0, 9] {
        assert_eq!(
            pin.map(index, device()).unwrap().addresses(),
            Ok(&[PAGE_SIZE][..])
        );
    }
    assert_eq!(pin.map(3, device()).err(), Some(Error::WrongState));
    pin.unmap(3);
    pin.unmap(3);
    assert_eq!(gpu::state(|state| state.pins[0].mappings.len()), 2);
    assert_eq!(DEVICE_REFERENCES.get(), 2);

    drop((pin, table));
    assert_eq!(
        (pins(), DEVICE_REFERENCES.get(), kernel::live_blocks()),
        (vec![], 0, 0)
    );
}

#[test]
fn a_callback_pin_gives_no_addresses_after_a_put_or_a_free() {
    let (table, pages) = set_up();
    let ends: [fn(&mut CallbackPin<Ignore, Ignore>); 2] =
        [CallbackPin::put, |_| gpu::free(PAGE_SIZE)];
    for end in ends {
        let mut pin = CallbackPin::new(&table, pages, Ignore).unwrap();
        assert!(pin.map(device(), Ignore).unwrap().addresses().is_ok());
        end(&mut pin);
        assert_eq!(pin.lock().addresses(), Err(Error::WrongState));
        assert!(pin.map(device(), Ignore).is_err());
    }
}

#[test]
fn a_revoked_pins_device_is_held_until_the_driver_has_unmapped() {
    let (table, pages) = set_up();
    let mut pin = CallbackPin::new(&table, pages, Ignore).unwrap();
    pin.map(device(), Ignore).unwrap();
    gpu::free(PAGE_SIZE);
    drop(pin);
    assert_eq!(DEVICE_REFERENCES.get(), 1);
    drop(table);
    assert_eq!((DEVICE_REFERENCES.get(), kernel::live_blocks()), (0, 0));
}

#[test]
fn there_is_only_one_callback_table() {
    let (_table, _) = set_up();
    let second = CallbackTable::<Ignore, Ignore>::new();
    assert_eq!(second.err().unwrap().number(), libc::EBUSY as u32);
}

#[test]
fn an_orphan_holds_the_module_even_after_its_table_is_dropped() {
    let (table, pages) = set_up();
    let pin = CallbackPin::new(&table, pages, Ignore).unwrap();
    PID.set(7);
    drop((pin, table));
    assert_eq!((pins().len(), MODULE_REFERENCES.get()), (1, 1));
}
