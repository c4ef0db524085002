// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Five hosts from public reports, as far as those describe them.

use crate::fake_module::Module;
use crate::record;
use crate::tree::{Tree, GPU, STUB};

const UBUNTU: &str = "ID=ubuntu\nID_LIKE=debian\n";

#[test]
fn debian_12_with_ofed_installed_and_no_reboot_since() {
    record!();
    let host = Tree::stock("ID=debian\nVERSION_ID=\"12\"\n", "6.1.0-21-amd64", false);
    host.install_ofed();
    host.add_module("updates/dkms/nvidia-current-peermem.ko", Module::CLIENT);
    host.expect(&["ofed-not-running"], 1);
}

#[test]
fn a_dgx_spark() {
    record!();
    let host = Tree::stock(UBUNTU, "6.11.0-1016-nvidia", true);
    host.set(GPU, "device", "0x2e12");
    host.add_module("kernel/nvidia-580-open/nvidia-peermem.ko", STUB);
    host.expect(&["platform-unsupported", "stub-peermem"], 1);
}

#[test]
fn ubuntus_generic_kernel_with_the_proprietary_driver() {
    record!();
    let host = Tree::stock(UBUNTU, "6.8.0-45-generic", false);
    host.set(GPU, "device", "0x26b9");
    host.write("var/lib/dkms/nvidia-srv/550.1/source", "");
    let packages = "Package: nvidia-driver-535\nStatus: deinstall ok config-files\n\n\
                    Package: nvidia-driver-550-server\nStatus: install ok installed\n";
    host.write("var/lib/dpkg/status", packages);
    host.add_module("updates/dkms/nvidia-peermem.ko.zst", STUB);
    host.expect(&["no-route"], 1);

    host.set(GPU, "device", "0x1db4");
    host.expect(&["no-route"], 1);
}

#[test]
fn a_jetson_with_no_rdma_device() {
    record!();
    let host = Tree::bare(UBUNTU, "5.15.136-tegra");
    host.write("etc/nv_tegra_release", "# R36 (release), REVISION: 3.0\n");
    host.expect(&["platform-tegra", "no-rdma-device"], 1);
}

#[test]
fn rocky_8_with_ofeds_programs_and_not_its_modules() {
    record!();
    let host = Tree::stock(
        "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n",
        "4.18.0-372.9.1.el8.x86_64",
        false,
    );
    host.write("etc/rc.d/init.d/openibd", "");
    host.load("rdma_cm", "rpcrdma,ib_srpt,ib_isert,rdma_ucm,", "");
    host.load("rpcrdma", "-", "");
    host.load("ib_srpt", "ib_isert,", "");
    host.expect(&["ofed-modules-missing"], 1);
}
