// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make stress`, for the dma-buf backend.

use super::stress::{cycles, cycles_of_pieces, shared_cycles, CYCLES};
use super::{export_refusals, exports};
use crate::cuda::GpuBuffer;
use crate::dma_buf::{export, Import};
use crate::harness::run_as_one;
use crate::module;
use crate::sim::{self, IMPORTER, MIB, PAGE};
use std::env;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

/// DMA-API debugging objects to a page that is mapped twice at once, as it is when attaches race.
const MAP_A_PAGE_TWICE: [&str; 1] = ["threads_attach_to_one_export_at_once"];

scenarios!(
    fn the_exports_and_their_refusals_pass_under_the_checkers() {
        run_as_one(
            &[exports::ALL, export_refusals::ALL].concat(),
            &MAP_A_PAGE_TWICE,
        );
    }

    fn the_dma_buf_backend_is_loaded_and_unloaded_200_times() {
        for _ in 0..200 {
            module::load();
            let gpu = GpuBuffer::new(2 * MIB);
            let import = Import::new(&export(gpu.address, PAGE).unwrap()).unwrap();
            drop((gpu, import));
            module::unload().unwrap();
        }
    }

    fn shared_exports_last_10_000_cycles_among_frees_and_kills() {
        shared_cycles();
    }

    fn exports_of_pieces_last_5_000_cycles_among_replacements_and_kills() {
        cycles_of_pieces();
    }

    /// The importer changes its kind every second.
    fn exports_last_100_000_cycles_among_frees_and_kills() {
        static DONE: AtomicBool = AtomicBool::new(false);
        env::set_var("RS_PEERMEM_ROUTE", "module");
        let switcher = thread::spawn(|| {
            for second in (0u64..).take_while(|_| !DONE.load(Ordering::Relaxed)) {
                sim::set(IMPORTER, "dynamic", second % 2);
                thread::sleep(Duration::from_secs(1));
            }
        });
        cycles("churn-dma-bufs", "persistent_api_support=1", CYCLES);
        DONE.store(true, Ordering::Relaxed);
        switcher.join().unwrap();
    }
);
