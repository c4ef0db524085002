// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The race scenarios can fail: Debian's unedited nvidia-peermem fails these, each for its reason.

use crate::harness::{expect_lasting_damage, nvidia_peermem_fails};

scenarios!(
    fn nvidia_peermem_ignores_a_free_before_the_mapping_is_recorded() {
        nvidia_peermem_fails(
            "a_free_before_the_mapping_is_recorded_fails_the_registration",
            "unmap with a table that is not live",
        );
    }

    fn nvidia_peermem_unmaps_what_the_callback_has_freed() {
        nvidia_peermem_fails(
            "a_deregistration_does_not_unmap_what_the_callback_has_freed",
            "unmap with a table that is not live",
        );
    }

    fn nvidia_peermem_can_be_unloaded_with_a_callback_armed() {
        nvidia_peermem_fails(
            "a_put_from_another_process_keeps_the_module_until_the_callback",
            "an armed callback does not hold the module",
        );
    }

    fn nvidia_peermem_leaks_a_pin_when_an_allocation_fails() {
        nvidia_peermem_fails(
            "each_failed_allocation_leaves_no_pin",
            "a pin or mapping is left",
        );
    }

    /// SLUB disables the corrupted slab, and then warns whenever anybody frees an object in it.
    fn nvidia_peermem_writes_to_a_released_context() {
        expect_lasting_damage();
        nvidia_peermem_fails(
            "a_release_inside_the_callback_frees_nothing_that_the_callback_needs",
            "Poison overwritten",
        );
    }
);
