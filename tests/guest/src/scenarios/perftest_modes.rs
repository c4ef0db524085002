// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rest of perftest, unedited, with either backend. It has no check of the data.

use crate::sim::{self, GPU, NIC};
use crate::{module, perftest};
use std::env;

/// Runs `work`, which must make the NIC reach GPU memory. Returns how many regions the module
/// mapped, and how many CUDA exported.
pub fn regions_of(work: impl FnOnce()) -> [u64; 2] {
    module::unload_any().unwrap();
    module::load();
    let (accesses, exports) = (sim::count(NIC, "accesses"), sim::count(GPU, "exports"));
    work();
    assert!(sim::count(NIC, "accesses") > accesses, "the GPU was missed");
    module::assert_idle();
    [
        module::status().number("registered"),
        sim::count(GPU, "exports") - exports,
    ]
}

fn regions_of_perftest(program: &str) -> [u64; 2] {
    env::set_var("RS_PEERMEM_ROUTE", "module");
    regions_of(|| perftest::run(program).unwrap())
}

scenarios!(
    /// ib_write_lat polls its buffer with the CPU, so perftest offers it for no GPU memory.
    fn perftests_latency_tests_pass() {
        for program in ["ib_read_lat", "ib_send_lat"] {
            assert_eq!(regions_of_perftest(program), [2, 0]);
        }
    }

    fn perftests_atomic_tests_pass() {
        for program in ["ib_atomic_bw", "ib_atomic_lat"] {
            for operation in ["FETCH_AND_ADD", "CMP_AND_SWAP"] {
                let program = format!("{program} --atomic_type={operation}");
                assert_eq!(regions_of_perftest(&program), [2, 0]);
            }
        }
    }

    fn perftest_passes_with_several_queue_pairs() {
        assert_eq!(regions_of_perftest("ib_write_bw --qp=4"), [2, 0]);
        assert_eq!(regions_of_perftest("ib_read_bw --qp=4 --mr_per_qp"), [8, 0]);
    }

    fn perftest_passes_with_cudas_own_dma_buf_beside_the_module() {
        assert_eq!(regions_of_perftest("ib_write_bw --use_cuda_dmabuf"), [0, 2]);
    }
);
