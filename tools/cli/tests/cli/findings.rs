// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each other kind of finding, as one change to a host that has none.

use crate::fake_module::Module;
use crate::record;
use crate::tree::{Tree, BRIDGES, CORE_SYMVERS, GPU, NIC, STUB};
use std::fs;
use std::process::Command;

const OURS: &str = "updates/dkms/rs_peermem.ko.xz";

#[test]
fn a_healthy_host_gets_a_few_lines_and_a_command_to_try() {
    record!();
    let said = Tree::healthy().expect(&[], 0);

    assert_eq!(said.lines().count(), 5, "{said}");
}

#[test]
fn a_jetson_that_has_loaded_the_module_is_not_told_to_find_a_gpu() {
    record!();
    let host = Tree::healthy();
    host.write("etc/nv_tegra_release", "# R36 (release), REVISION: 3.0\n");
    host.remove(&format!("sys/bus/pci/devices/{GPU}"));
    host.expect(&[], 0);
    host.remove("proc/driver/rs_peermem");
    host.expect(&["platform-tegra"], 1);
}

#[test]
fn a_missing_part_is_all_that_is_said() {
    record!();
    Tree::bare("", "6.12.0").expect(&["no-gpu", "no-rdma-device"], 1);
    for driver in ["nouveau", "vfio-pci"] {
        let host = Tree::debian();
        host.link(
            &format!("sys/bus/pci/devices/{GPU}/driver"),
            &format!("../{driver}"),
        );
        host.expect(&["no-gpu-driver"], 1);
    }
    let host = Tree::idle();
    host.remove("sys/class/infiniband");
    host.expect(&["no-rdma-device"], 1);
}

#[test]
fn an_unsupported_device_is_named_and_leaves_the_others_working() {
    record!();
    let host = Tree::healthy();
    host.add_gpu(
        &["pci0000:00", "0000:00:02.0", "0000:05:00.0"],
        0x2204,
        "NVIDIA GeForce RTX 3090",
    );
    host.add_nic(
        &["pci0000:00", "0000:00:03.0", "0000:06:00.0"],
        "cxgb4_0",
        "cxgb4",
    );
    host.expect(&["gpu-unsupported", "nic-unsupported"], 0);

    let host = Tree::debian();
    host.link(&format!("sys/bus/pci/devices/{NIC}/driver"), "../mlx4_core");
    host.expect(&["nic-unsupported"], 1);
    host.write(
        &format!("proc/driver/nvidia/gpus/{GPU}/information"),
        "Model: NVIDIA GeForce RTX 4090\n",
    );
    host.expect(&["gpu-unsupported"], 1);
}

#[test]
fn ofed_for_another_kernel_is_an_error_and_what_a_removal_left_is_not() {
    record!();
    let host = Tree::debian();
    host.link(
        "usr/src/ofa_kernel/default",
        "/etc/alternatives/ofa_kernel_headers",
    );
    host.expect(&["ofed-wrong-kernel"], 0);
    host.write(
        "usr/src/ofa_kernel/x86_64/6.11.0/Module.symvers",
        CORE_SYMVERS,
    );
    host.expect(&["ofed-wrong-kernel"], 0);
    host.write(
        "usr/src/ofa_kernel/x86_64/RELEASE/Module.symvers",
        CORE_SYMVERS,
    );
    host.expect(&["dma-buf-only"], 0);
}

#[test]
fn a_client_that_is_not_loaded_is_an_error_unless_dma_buf_works() {
    record!();
    let host = Tree::idle();
    host.expect(&["client-not-loaded"], 0);
    host.write("sys/module/nvidia/taint", "POE\n");
    host.add_module(
        "updates/dkms/nvidia.ko.xz",
        Module {
            licence: "NVIDIA",
            ..Module::DRIVER
        },
    );
    host.add_module(
        "updates/dkms/ib_core.ko",
        Module {
            licence: "NVIDIA",
            ..Module::CORE
        },
    );
    host.expect(&["client-not-loaded"], 1);

    host.remove(&format!("lib/modules/RELEASE/{OURS}"));
    host.add_module("extra/nvidia-peermem.ko.zst", STUB);
    host.expect(&["stub-peermem", "client-not-loaded"], 1);
}

#[test]
fn a_provider_that_has_changed_is_named() {
    record!();
    for (file, module) in [
        (
            "updates/dkms/nvidia.ko.xz",
            Module {
                exports: &[("nvidia_p2p_get_pages", 7)],
                ..Module::DRIVER
            },
        ),
        (
            "updates/dkms/ib_core.ko",
            Module {
                exports: &[
                    ("ib_register_peer_memory_client", 7),
                    ("ib_unregister_peer_memory_client", 8),
                ],
                ..Module::CORE
            },
        ),
    ] {
        let host = Tree::idle();
        host.add_module(file, module);
        host.expect(&["symbol-version-mismatch"], 0);
    }
}

#[test]
fn gpl_only_imports_conflict_with_the_proprietary_driver() {
    record!();
    let host = Tree::idle();
    host.write(
        "lib/modules/RELEASE/build/Module.symvers",
        "0x00000009\tktime_get\tvmlinux\tEXPORT_SYMBOL_GPL\t\n",
    );
    host.add_module(
        OURS,
        Module {
            imports: &[("nvidia_p2p_get_pages", 0x12345678), ("ktime_get", 9)],
            ..Module::CLIENT
        },
    );
    host.write("sys/module/nvidia/taint", "POE\n");
    host.expect(&["licence-conflict"], 1);
}

#[test]
fn a_signature_counts_only_if_its_key_is_enrolled() {
    record!();
    let host = Tree::idle();
    host.write(
        "sys/kernel/security/lockdown",
        "none [integrity] confidentiality\n",
    );
    host.expect(&["signature-untrusted"], 0);

    host.remove(&format!("lib/modules/RELEASE/{OURS}"));
    let module = host.add_module("updates/dkms/rs_peermem.ko", Module::CLIENT);
    let script = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj \
                  '/CN=node7 Secure Boot key' 2>/dev/null
        openssl x509 -in cert -outform DER -out mok.der
        openssl cms -sign -binary -nocerts -noattr -signer cert -inkey key -outform DER -in $0";
    let signature = Command::new("sh")
        .args(["-ec", script])
        .arg(&module)
        .current_dir(host.root())
        .output()
        .unwrap()
        .stdout;
    let trailer = [
        &[0, 0, 2, 0, 0, 0, 0, 0],
        &(signature.len() as u32).to_be_bytes()[..],
        b"~Module signature appended~\n",
    ]
    .concat();
    fs::write(
        &module,
        [fs::read(&module).unwrap(), signature, trailer].concat(),
    )
    .unwrap();
    host.expect(&["client-not-loaded"], 0);

    host.write(
        "proc/keys",
        "1 I------ 1 perm 1f010000 0 0 asymmetri Debian Secure Boot CA: 6ccece: X509.rsa []\n",
    );
    host.expect(&["signature-untrusted"], 0);
    host.append(
        "proc/keys",
        "2 I------ 1 perm 1f010000 0 0 asymmetri node7 Secure Boot key: 12: X509.rsa []\n",
    );
    host.expect(&["client-not-loaded"], 0);

    let list = "sys/firmware/efi/efivars/MokListRT-605dab50-e046-4300-abb6-3dd810dd8b23";
    host.write(list, "an earlier key of the same name");
    host.expect(&["signature-untrusted"], 0);
    fs::copy(host.path("mok.der"), host.path(list)).unwrap();
    host.expect(&["client-not-loaded"], 0);
}

#[test]
fn each_weakness_of_a_working_host_has_its_finding() {
    record!();
    type Change = fn(&Tree);
    let limit = |host: &Tree| {
        for (pid, name) in [(7, "slurmd"), (8, "vim")] {
            host.write(&format!("proc/{pid}/comm"), &format!("{name}\n"));
            host.write(
                &format!("proc/{pid}/limits"),
                "Max locked memory         8388608              8388608              bytes\n",
            );
        }
    };
    let cases: [(&str, Change); 10] = [
        ("two-clients", |host| host.load("nv_peer_mem", "-", "(OE)")),
        ("not-loaded-at-boot", |host| {
            host.link("etc/systemd/system/rs-peermem.service", "/dev/null")
        }),
        ("next-kernel-unready", |host| {
            host.write(
                "lib/modules/6.12.10-amd64/modules.dep",
                "updates/nvidia.ko:\n",
            )
        }),
        ("toolchain-missing", |host| {
            host.write("usr/src/rs-peermem-0.1.0/dkms.conf", "")
        }),
        ("memory-peers-absent", |host| {
            host.remove("sys/kernel/mm/memory_peers")
        }),
        ("memlock-low", limit),
        ("bar1-small", |host| {
            host.set(GPU, "resource", "0xa0 0xaf 0x0\n0xc0000000 0xcfffffff 0x0")
        }),
        ("iommu-translating", |host| {
            host.set(NIC, "iommu_group/type", "DMA-FQ")
        }),
        ("link-degraded", |host| {
            host.set(BRIDGES[1], "current_link_width", "4")
        }),
        ("virtual-machine", |host| {
            host.write("proc/cpuinfo", "flags\t: fpu hypervisor\n")
        }),
    ];
    for (code, change) in cases {
        let host = Tree::healthy();
        change(&host);
        host.expect(&[code], 0);
    }
}

#[test]
fn only_the_bridges_between_a_gpu_and_a_nic_are_blamed_for_acs() {
    record!();
    let host = Tree::healthy();
    host.set_acs(BRIDGES[0], 0x1d);
    host.set_acs(BRIDGES[2], 0x11);
    host.set(GPU, "current_link_speed", "2.5 GT/s PCIe");
    host.set(BRIDGES[3], "current_link_width", "8");
    host.expect(&[], 0);
    host.set_acs(BRIDGES[3], 0x1d);
    host.expect(&["acs-redirect"], 0);

    host.write(
        &format!("sys/bus/pci/devices/{}/config", BRIDGES[3]),
        &"\0".repeat(64),
    );
    host.expect(&[], 0);
}

#[test]
fn a_gpu_that_is_far_from_every_nic_is_named() {
    record!();
    let host = Tree::healthy();
    host.add_gpu(
        &["pci0000:80", "0000:80:01.0", "0000:81:00.0"],
        0x2330,
        "NVIDIA H100",
    );
    host.set("0000:81:00.0", "numa_node", "1");
    host.expect(&["far-nic", "nccl-needs-setting"], 0);
}
