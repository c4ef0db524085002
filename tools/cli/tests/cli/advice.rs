// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hosts with more than one thing odd about them, where the plain advice would mislead.

use crate::fake_module::Module;
use crate::record;
use crate::tree::{Tree, BRIDGES, CORE_SYMVERS, GPU, NIC, STUB};

const BESIDE: [&str; 3] = ["pci0000:00", "0000:00:02.0", "0000:02:07.0"];

/// A healthy host, on which DKMS has all that it needs but the GPU driver's source.
pub fn with_dkms() -> Tree {
    let host = Tree::healthy();
    for file in [
        "lib/modules/RELEASE/build/Module.symvers",
        "usr/bin/bindgen",
        "usr/bin/rustc",
        "usr/lib/rustlib/src/rust/library/core/Cargo.toml",
        "usr/src/rs-peermem-0.1.0/dkms.conf",
    ] {
        host.write(file, "");
    }
    host.write("lib/modules/RELEASE/build/.config", "CONFIG_X86_64=y\n");
    host.write(
        "lib/modules/RELEASE/build/include/generated/utsrelease.h",
        &format!("#define UTS_RELEASE \"{}\"", host.release),
    );
    host
}

pub fn add_gpu_source(host: &Tree, version: &str) {
    for header in ["nvidia/nv-p2p.h", "nvidia-peermem/peer_mem.h"] {
        host.write(&format!("usr/src/nvidia-{version}/{header}"), "");
    }
    let kbuild = format!(r#"ccflags-y += -DNV_VERSION_STRING=\"{version}\""#);
    host.write(&format!("usr/src/nvidia-{version}/Kbuild"), &kbuild);
}

/// The source has no Rust, so its checksum is that of nothing.
pub fn add_prebuilt_objects(host: &Tree) {
    for file in [
        "Kbuild",
        "conftest/probes/a.c",
        "include/a.h",
        "rust/a.c",
        "prebuilt/x86_64-peer-memory.o_shipped",
    ] {
        host.write(&format!("usr/src/rs-peermem-0.1.0/{file}"), "");
    }
    host.write("usr/src/rs-peermem-0.1.0/prebuilt/source.crc", "00000000");
}

#[test]
fn one_useless_gpu_hides_nothing_and_is_not_the_one_to_try() {
    record!();
    let host = Tree::idle();
    host.add_gpu(&BESIDE, 0x2204, "NVIDIA GeForce RTX 3090");
    host.expect(&["gpu-unsupported", "client-not-loaded"], 0);
    host.write("sys/module/nvidia/taint", "P");
    host.remove("lib/modules/RELEASE/updates/dkms/rs_peermem.ko.xz");
    host.expect(&["client-not-loaded", "gpu-unsupported"], 1);
}

#[test]
fn the_nic_to_try_is_one_that_is_up_and_a_card_has_one_link() {
    record!();
    let host = Tree::healthy();
    host.add_nic(
        &[
            "pci0000:00",
            BRIDGES[0],
            BRIDGES[1],
            BRIDGES[3],
            "0000:04:00.1",
        ],
        "mlx5_1",
        "mlx5_core",
    );
    host.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
    [NIC, "0000:04:00.1"]
        .iter()
        .for_each(|function| host.set(function, "current_link_width", "8"));
    host.expect(&["link-degraded"], 0);
}

#[test]
fn only_the_client_that_modprobe_would_load_is_judged() {
    record!();
    let host = Tree::idle();
    host.remove("lib/modules/RELEASE/updates/dkms/rs_peermem.ko.xz");
    host.add_module("extra/nvidia-peermem.ko", STUB);
    host.add_module("updates/nvidia-peermem.ko", Module::CLIENT);
    host.write(
        "lib/modules/RELEASE/modules.dep",
        "updates/nvidia-peermem.ko:\n",
    );
    host.expect(&["client-not-loaded"], 0);
    host.write(
        "lib/modules/RELEASE/modules.dep",
        "extra/nvidia-peermem.ko:\n",
    );
    host.write("var/lib/dkms/zfs/x", "");
    host.expect(&["stub-peermem", "client-not-loaded"], 0);
}

#[test]
fn no_advice_is_given_that_the_nic_or_the_gpu_could_not_use() {
    record!();
    let host = Tree::debian();
    host.link(&format!("sys/bus/pci/devices/{NIC}/driver"), "../efa");
    host.expect(&["dma-buf-only"], 0);
    host.write("sys/module/nvidia/taint", "P");
    host.expect(&["no-route"], 1);
    host.set(GPU, "device", "0x1db4");
    host.expect(&["no-route"], 1);
}

#[test]
fn the_cause_comes_first_and_secure_boot_is_minded() {
    record!();
    let host = Tree::debian();
    host.write(
        "usr/src/ofa_kernel/x86_64/6.11.0/Module.symvers",
        CORE_SYMVERS,
    );
    host.remove("sys/class/infiniband");
    host.expect(&["ofed-wrong-kernel", "no-rdma-device"], 1);

    let host = Tree::debian();
    host.install_ofed();
    host.write("sys/module/module/parameters/sig_enforce", "Y\n");
    host.expect(&["ofed-not-running"], 0);
    host.write(
        "lib/modules/RELEASE/modules.symbols",
        "alias symbol:ib_register_client ib_core\n",
    );
    host.remove("usr/bin/ofed_info");
    host.expect(&["dma-buf-only"], 0);
}

#[test]
fn openibd_is_restarted_after_a_build_on_an_unknown_distribution() {
    record!();
    let host = Tree::stock("ID=gentoo\n", "6.12.0", true);
    host.write(
        "usr/src/ofa_kernel/x86_64/6.11.0/Module.symvers",
        CORE_SYMVERS,
    );
    host.expect(&["ofed-wrong-kernel"], 0);
}

#[test]
fn a_jetson_is_told_of_its_own_header_whether_or_not_it_has_nvidia_ko() {
    record!();
    let host = with_dkms();
    host.write("etc/nv_tegra_release", "# R36 (release), REVISION: 3.0\n");
    host.remove(&format!("sys/bus/pci/devices/{GPU}"));
    host.load("nvidia_p2p", "nvidia_peermem,", "(O)");
    host.expect(&["toolchain-missing"], 0);
    host.remove("sys/module/nvidia");
    host.expect(&["toolchain-missing"], 0);
    host.write("usr/src/nvidia/nvidia-oot/include/linux/nv-p2p.h", "");
    host.expect(&[], 0);
}

#[test]
fn the_source_of_a_driver_that_is_not_yet_running_will_do() {
    record!();
    let host = with_dkms();
    add_gpu_source(&host, "580.1");
    host.expect(&[], 0);
    host.remove("usr/src/nvidia-580.1/Kbuild");
    host.expect(&["toolchain-missing"], 0);
}

#[test]
fn nothing_works_without_ib_uverbs() {
    record!();
    let host = Tree::healthy();
    host.write(
        "proc/modules",
        "nvidia 1 1 - Live 0x0 (O)\nib_core 1 1 - Live 0x0 (O)\n",
    );
    host.expect(&["no-route"], 1);
}

#[test]
fn a_garbled_file_is_not_checked() {
    record!();
    for (host, path, status) in [
        (Tree::debian(), "proc/kallsyms", 2),
        (Tree::idle(), "proc/modules", 2),
    ] {
        host.write(path, "not what it should be at all\n");
        host.expect(&[], status);
    }
    let host = Tree::debian();
    host.remove("proc/driver");
    host.set(GPU, "vendor", "?");
    host.expect(&[], 2);
    let host = Tree::healthy();
    host.write("lib/modules/RELEASE/updates/dkms/rs_peermem.ko.xz", "?");
    host.expect(&[], 0);
}

#[test]
fn a_source_with_prebuilt_objects_needs_no_rust_unless_the_settings_name_it() {
    record!();
    let host = with_dkms();
    host.write("usr/bin/gcc", "");
    host.remove("usr/bin/rustc");
    host.expect(&["toolchain-missing"], 0);
    host.write("usr/bin/rustc-1.85", "");
    host.expect(&["toolchain-missing"], 0);

    host.remove("usr/bin/rustc-1.85");
    add_prebuilt_objects(&host);
    host.expect(&["toolchain-missing"], 0);
    host.write("etc/rs-peermem.conf", "RUSTC=/opt/rustc\n");
    host.expect(&["toolchain-missing"], 0);
}

#[test]
fn suses_refusal_of_unsupported_modules_is_found_until_it_is_lifted() {
    record!();
    let host = Tree::idle();
    let file = "modprobe.d/10-unsupported-modules.conf";
    host.write(
        &format!("usr/lib/{file}"),
        "# Why\nallow_unsupported_modules 0\n",
    );
    host.expect(&["module-unsupported"], 0);
    host.write(&format!("etc/{file}"), "allow_unsupported_modules 1\n");
    host.expect(&["client-not-loaded"], 0);
}

#[test]
fn a_driver_that_another_kernel_has_is_not_replaced() {
    record!();
    let host = Tree::debian();
    host.remove(&format!("sys/bus/pci/devices/{GPU}/driver"));
    host.remove("sys/module/nvidia");
    host.remove("proc/driver/nvidia");
    host.remove("lib/modules/RELEASE/updates/dkms/nvidia.ko.xz");
    host.write("proc/modules", "ib_uverbs 1 1 - Live 0x0\n");
    host.write("lib/modules/6.11.0/kernel/nvidia.ko", "");
    for dkms_module in ["zfs", "nvidia"] {
        host.write(&format!("var/lib/dkms/{dkms_module}/x"), "");
        host.expect(&["no-gpu-driver"], 1);
    }
}
