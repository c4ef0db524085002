// SPDX-License-Identifier: GPL-2.0 OR MIT

//! With default parameters, a free under a live MR does what it does under the driver's
//! nvidia-peermem.

use crate::cuda::GpuBuffer;
use crate::sim::{self, GIB, GPU, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module};

/// Whether an rkey still works after the free of its memory, and how many pages stay pinned.
fn after_a_free(nic: &Nic) -> (bool, u64) {
    let gpu = GpuBuffer::new(2 * MIB);
    let (address, mr) = (gpu.address, nic.register(gpu.address, PAGE).unwrap());
    drop(gpu);
    let works = nic.try_write(&mr, address, &bytes::noise(9));
    (works, sim::count(GPU, "pinned_pages"))
}

const REVOKED: (bool, u64) = (false, 0);
const KEPT: (bool, u64) = (true, 1);

scenarios!(
    fn by_default_a_free_revokes_the_rkey_up_to_driver_555_and_not_from_560() {
        let (expected, value) = match sim::driver_branch() {
            ..560 => (REVOKED, "0"),
            _ => (KEPT, "1"),
        };
        module::load();
        assert_eq!(after_a_free(&Nic::open()), expected);
        assert_eq!(module::sysfs("parameters/persistent_api_support"), value);

        if sim::is_real_driver() {
            module::unload().unwrap();
            module::load_control();
            assert_eq!(after_a_free(&Nic::open()), expected, "under nvidia-peermem");
        }
    }

    fn a_value_of_persistent_api_support_that_the_user_gives_wins() {
        for (value, expected) in [(0, REVOKED), (1, KEPT)] {
            module::load_with(&[&format!("persistent_api_support={value}")]).unwrap();
            assert_eq!(after_a_free(&Nic::open()), expected);
            module::unload().unwrap();
        }
    }

    /// The GPU has room for eight such buffers.
    fn a_loop_that_keeps_its_mrs_and_frees_their_buffers_lasts_as_under_nvidia_peermem() {
        module::load();
        let nic = Nic::open();
        let round = |_| {
            let gpu = GpuBuffer::try_new(2 * GIB)?;
            Some(nic.register(gpu.address, PAGE).unwrap())
        };
        let mrs: Vec<_> = (0..20).map_while(round).collect();
        assert_eq!(mrs.len(), if sim::driver_branch() < 560 { 20 } else { 8 });
    }
);
