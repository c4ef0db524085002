// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A free inside NVIDIA's real `nvidia_p2p_get_pages`, which then leaks its page table.

use crate::placed::{Gpu, Region};
use crate::sim::{self, GPU, PAGE};
use crate::{module, race};

scenarios!(
    fn a_free_before_the_callback_is_armed_is_told_from_a_bad_range() {
        module::load_for_callback_pins(0);
        let (gpu, lost) = (Gpu::new(), sim::count(GPU, "tables_lost"));
        let result = race::at("unarmed", || Region::new(PAGE), || gpu.reallocate());
        assert_eq!(result.err(), Some(libc::EFAULT));
        assert_eq!(sim::count(GPU, "tables_lost") - lost, 1);
        assert_eq!(&module::failures().pop().unwrap()["cause"], "revoked");

        drop(gpu);
        assert_eq!(Region::new(PAGE).err(), Some(sim::DECLINED));
        assert_eq!(module::status().number("failed"), 1);
        module::assert_idle();
    }
);
