// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The race scenarios can fail: Debian's unedited nvidia-peermem fails these, each for its reason.
//! `Documentation/testing.md` says what W1 and the others are.

use crate::harness::{expect_lasting_damage, nvidia_peermem_fails};

scenarios! {
    fn nvidia_peermem_fails_on_w1() {
        nvidia_peermem_fails(
            "a_free_before_the_mapping_is_recorded_fails_the_registration",
            "unmap with a table that is not live",
        );
    }

    fn nvidia_peermem_fails_on_w3() {
        nvidia_peermem_fails(
            "a_deregistration_does_not_unmap_what_the_callback_has_freed",
            "unmap with a table that is not live",
        );
    }

    fn nvidia_peermem_fails_on_w4() {
        nvidia_peermem_fails(
            "a_put_from_another_process_keeps_the_module_until_the_callback",
            "an armed callback does not hold the module",
        );
    }

    fn nvidia_peermem_fails_on_w10() {
        nvidia_peermem_fails(
            "each_failed_allocation_leaves_no_pin",
            "a pin or mapping is left",
        );
    }

    /// SLUB disables the corrupted slab, and then warns whenever anybody frees an object in it.
    fn nvidia_peermem_fails_on_w2() {
        expect_lasting_damage();
        nvidia_peermem_fails(
            "a_release_inside_the_callback_frees_nothing_that_the_callback_needs",
            "Poison overwritten",
        );
    }
}
