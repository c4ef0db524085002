// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `gpu/` does for safe code that uses it in other ways than the backends do.

use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::doubles::kernel::{self, DEVICE_REFERENCES, MODULE_REFERENCES, PID};
use crate::gpu::callback::CallbackPin;
use crate::gpu::{PageRange, Pinner};
use crate::runtime::{Invalidations, Invalidator, PciDevice};
use crate::stats::{Cause, MappingInfo, Recorder, Span, Stats};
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
    let [first, second, third] = [(); 3].map(|()| pin.map(&device()).unwrap());
    drop((first, pin));
    assert_eq!(second.addresses(), Ok(&[PAGE_SIZE][..]));
    assert_eq!(gpu::state(|state| state.pins[&0].mappings.len()), 2);
    assert_eq!(DEVICE_REFERENCES.get(), 2);

    drop((second, third, pinner, recorder));
    assert_eq!(
        (pins(), DEVICE_REFERENCES.get(), kernel::live_blocks()),
        (vec![], 0, 0)
    );
}

#[test]
fn a_callback_pin_takes_no_mapping_after_a_put_or_a_free() {
    let (pinner, pages, recorder) = set_up();
    let ends: [(fn(&mut CallbackPin), _); 2] = [
        (CallbackPin::put, Cause::OutOfOrder),
        (|_| gpu::free(PAGE_SIZE), Cause::Revoked),
    ];
    for (end, cause) in ends {
        let mut pin = pinner.pin_with_callback(pages, &recorder).unwrap();
        let mapping = pinner.map_callback_pin(&pin, &device(), &recorder).unwrap();
        end(&mut pin);
        let info = MappingInfo {
            device: device().address(),
            segments: 1,
        };
        assert_eq!(pin.hand_to_nic(mapping, invalidator(), info), Err(cause));
        let again = pinner.map_callback_pin(&pin, &device(), &recorder);
        assert_eq!(again.err(), Some(cause.into()));
    }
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
