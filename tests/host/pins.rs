// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `gpu/` does for safe code that uses it in other ways than the backends do.

use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::doubles::kernel::{self, DEVICE_REFERENCES, MODULE_REFERENCES, PID};
use crate::gpu::callback::CallbackPin;
use crate::gpu::{PageRange, Pinner};
use crate::runtime::{Invalidations, Invalidator, PciDevice};
use crate::stats::{Cause, Recorder, Span, Stats};
use crate::support::pins;

fn set_up() -> (Pinner, PageRange, Recorder) {
    gpu::reset(&[PAGE_SIZE..2 * PAGE_SIZE, 0..0]);
    let (start, len) = (PAGE_SIZE, 1);
    let span = Span { start, len };
    let recorder = Recorder::new(&Stats::new().unwrap(), span);
    let pages = PageRange::covering(span).unwrap();
    (Pinner::new().unwrap(), pages, recorder)
}

fn invalidator() -> Invalidator {
    Invalidator {
        invalidations: Invalidations::new().unwrap(),
        core_context: 0,
    }
}

fn device() -> PciDevice {
    // SAFETY: The double takes any pointer for a device.
    unsafe { PciDevice::from_device(std::ptr::dangling_mut()) }.unwrap()
}

#[test]
fn a_page_table_is_put_when_its_pin_and_its_last_mapping_are_gone() {
    let (pinner, pages, recorder) = set_up();
    let pin = pinner.pin_persistent(pages, &recorder).unwrap();
    let [first, second, third] = [(); 3].map(|()| pin.map(device()).unwrap());
    drop((first, pin));
    assert_eq!(second.addresses(), Ok(&[PAGE_SIZE][..]));
    assert_eq!(gpu::state(|state| state.pins[0].mappings.len()), 2);
    assert_eq!(DEVICE_REFERENCES.get(), 2);

    drop((second, third, pinner, recorder));
    assert_eq!(
        (pins(), DEVICE_REFERENCES.get(), kernel::live_blocks()),
        (vec![], 0, 0)
    );
}

#[test]
fn a_callback_pin_gives_no_addresses_after_a_put_or_a_free() {
    let (pinner, pages, recorder) = set_up();
    let ends: [fn(&mut CallbackPin); 2] = [CallbackPin::put, |_| gpu::free(PAGE_SIZE)];
    for end in ends {
        let mut pin = pinner.pin_with_callback(pages, &recorder).unwrap();
        assert!(pin
            .map(device(), invalidator())
            .unwrap()
            .addresses()
            .is_ok());
        end(&mut pin);
        assert_eq!(pin.lock().addresses(), Err(Cause::OutOfOrder.into()));
        assert!(pin.map(device(), invalidator()).is_err());
    }
}

#[test]
fn a_revoked_pins_device_is_held_until_the_driver_has_unmapped() {
    let (pinner, pages, recorder) = set_up();
    let mut pin = pinner.pin_with_callback(pages, &recorder).unwrap();
    pin.map(device(), invalidator()).unwrap();
    gpu::free(PAGE_SIZE);
    drop(pin);
    assert_eq!(DEVICE_REFERENCES.get(), 1);
    drop((pinner, recorder));
    assert_eq!((DEVICE_REFERENCES.get(), kernel::live_blocks()), (0, 0));
}

#[test]
fn there_is_only_one_pinner() {
    let _first = set_up();
    let second = Pinner::new();
    assert_eq!(second.err().unwrap().number(), libc::EBUSY as u32);
}

#[test]
fn an_orphan_holds_the_module_even_after_the_pinner_is_dropped() {
    let (pinner, pages, recorder) = set_up();
    let pin = pinner.pin_with_callback(pages, &recorder).unwrap();
    PID.set(7);
    drop((pin, pinner));
    assert_eq!((pins().len(), MODULE_REFERENCES.get()), (1, 1));
}
