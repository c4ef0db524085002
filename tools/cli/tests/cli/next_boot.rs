// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What works now, and would not after a reboot or a rebuild.

use crate::advice::{add_gpu_source, add_prebuilt_objects, with_dkms};
use crate::fake_module::Module;
use crate::record;
use crate::tree::{Tree, STUB};

#[test]
fn a_new_driver_on_the_disk_that_the_client_does_not_suit_is_warned_of() {
    record!();
    let host = Tree::healthy();
    host.write("proc/stat", "btime 1700000000\n");
    host.expect(&[], 0);
    host.add_module(
        "updates/dkms/nvidia.ko.xz",
        Module {
            version: "580.1",
            exports: &[("nvidia_p2p_get_pages", 7)],
            ..Module::DRIVER
        },
    );
    host.expect(&["next-boot-unready"], 0);

    let host = Tree::healthy();
    host.remove("lib/modules/RELEASE/updates/dkms/rs_peermem.ko.xz");
    host.expect(&["next-boot-unready"], 0);
}

#[test]
fn a_kasan_kernel_needs_rust_although_there_are_prebuilt_objects() {
    record!();
    let host = with_dkms();
    add_gpu_source(&host, "550.1");
    add_prebuilt_objects(&host);
    host.remove("usr/bin/rustc");
    host.expect(&[], 0);
    host.append(
        "lib/modules/RELEASE/build/.config",
        "CONFIG_KASAN_GENERIC=y\n",
    );
    host.expect(&["toolchain-missing"], 0);
}

#[test]
fn no_fix_relies_on_autoinstall_where_that_is_turned_off() {
    record!();
    let host = Tree::healthy();
    host.write("etc/dkms/no-autoinstall", "");
    host.write(
        "lib/modules/6.12.10-amd64/modules.dep",
        "kernel/fs/xfs.ko:\n",
    );
    assert!(!host
        .expect(&["next-kernel-unready"], 0)
        .contains("autoinstall"));
}

#[test]
fn our_module_is_not_offered_for_a_driver_that_it_does_not_support() {
    record!();
    for (driver, is_offered) in [("515.105.01", false), ("535.104.05", true)] {
        let host = Tree::idle();
        host.remove("lib/modules/RELEASE/updates/dkms/rs_peermem.ko.xz");
        host.add_module("extra/nvidia-peermem.ko", STUB);
        host.write("sys/module/nvidia/version", driver);
        let said = host.expect(&["stub-peermem", "client-not-loaded"], 0);
        assert_eq!(said.contains("rs-peermem-dkms"), is_offered);
    }
}

#[test]
fn nvidias_client_in_place_of_ours_is_warned_of_unless_the_settings_select_it() {
    record!();
    let host = Tree::healthy();
    host.remove("proc/driver/rs_peermem");
    host.add_module("updates/dkms/nvidia-peermem.ko", Module::CLIENT);
    host.expect(&["fallback-client"], 0);
    host.write("sys/module/module/parameters/sig_enforce", "Y\n");
    assert!(host
        .expect(&["fallback-client"], 0)
        .contains("is not signed"));
    host.write("etc/rs-peermem.conf", "CLIENT=nvidia-peermem\n");
    host.expect(&[], 0);
}
