// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a program under the model checker, for either backend.

use crate::doubles::kernel::{self, DEVICE_REFERENCES, MODULE_REFERENCES, PID, THREADS};
use crate::doubles::{gpu, pci};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

/// Runs `program` in each interleaving, on a GPU with these `allocations`, and checks that nothing
/// is left. The program loads and unloads the module.
pub fn explore(
    allocations: &'static [Range<u64>],
    preemptions: Option<usize>,
    program: impl Fn() + Send + Sync + 'static,
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = model.preemption_bound.or(preemptions);
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    model.check(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        PID.set(1);
        THREADS.take();
        kernel::PUT_LOCK.set(Box::default());
        gpu::reset(allocations);

        program();

        assert_eq!(gpu::state(|state| state.pins.len()), 0, "a pin is left");
        assert_eq!(
            pci::bus(|bus| bus.mappings.len()),
            0,
            "a DMA mapping is left"
        );
        assert_eq!(
            MODULE_REFERENCES.get(),
            0,
            "a reference to the module is left"
        );
        assert_eq!((kernel::live_blocks(), DEVICE_REFERENCES.get()), (0, 0));
    });
    let runs = runs.load(Ordering::Relaxed);
    assert!(runs > 1, "there was no race");
    println!("{runs} interleavings");
}
