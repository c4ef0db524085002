// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Kinds of machine other than x86 bare metal with ConnectX.

use crate::boards::{in_domain, nic_of};
use crate::fake_module::Module;
use crate::record;
use crate::tree::{Tree, BRIDGES, NIC};

const UBUNTU: &str = "ID=ubuntu\nID_LIKE=debian\n";

fn make_a_guest(host: &Tree, vendor: &str) {
    host.write("sys/class/dmi/id/sys_vendor", vendor);
}

fn ec2(release: &'static str, is_open: bool) -> Tree {
    let host = Tree::stock(UBUNTU, release, is_open);
    make_a_guest(&host, "Amazon EC2");
    host.set_driver(NIC, "efa");
    host.set(NIC, "vendor", "0x1d0f");
    host.set(NIC, "device", "0xefa1");
    host.set(NIC, "current_link_speed", "8.0 GT/s PCIe");
    host.set_acs(BRIDGES[3], 0x1d);
    host.load("efa", "-", "(OE)");
    host
}

#[test]
fn efa_has_a_route_of_its_own() {
    record!();
    for (file, text) in [("p2p", "NVIDIA peermem"), ("p2p", "NVIDIA"), ("gdr", "1")] {
        let host = ec2("5.15.0-aws", false);
        host.set(NIC, file, text);
        host.add_module("updates/dkms/efa_nv_peermem.ko", crate::tree::STUB);
        host.expect(&[], 0);
    }
}

#[test]
fn efa_without_its_helper_is_sent_to_the_preload_library_or_to_amazons_installer() {
    record!();
    // The kernel's own efa of this age imports no dma-buf, and Amazon's does.
    let host = ec2("5.15.0-aws", true);
    host.expect(&["dma-buf-only"], 0);
    host.run(&["doctor", "--require", "peer-memory"]);
}

#[test]
fn a_nic_takes_peer_memory_if_its_module_uses_the_one_that_has_the_core() {
    record!();
    for (driver, users, codes, status) in [
        ("bnxt_en", "bnxt_re,nvidia_peermem,", &[][..], 0),
        ("ionic", "ionic_rdma,nvidia_peermem,", &[], 0),
        ("bnxt_en", "nvidia_peermem,", &["nic-unsupported"], 1),
        (
            "mlx5_core",
            "bnxt_re,nvidia_peermem,",
            &["nic-unsupported"],
            1,
        ),
    ] {
        let host = Tree::stock(UBUNTU, "6.8.0-generic", false).with_client();
        host.add_module("updates/dkms/rs_peermem.ko", Module::CLIENT);
        host.set_driver(NIC, driver);
        host.load("ib_peer_mem", users, "(OE)");
        host.append(
            "proc/kallsyms",
            "ffffffffc0b00000 T ib_register_peer_memory_client\t[ib_peer_mem]\n",
        );
        host.expect(codes, status);
    }
}

/// Two superchips, whose devices each have a root complex, behind a translating SMMU.
fn grace(id: u32, model: &str) -> Tree {
    let host = Tree::healthy().emptied();
    host.write("proc/sys/kernel/arch", "aarch64\n");
    host.write("sys/devices/soc0/soc_id", "jep106:036b:0241\n");
    host.write("sys/module/nvidia/version", "580.95.05\n");
    host.write(
        "proc/driver/nvidia/params",
        "GrdmaPciTopoCheckOverride: 0\n",
    );
    for index in 0..2 {
        let nic = host.nic_at(&in_domain(1 + index), &format!("mlx5_{index}"));
        host.set(&nic, "iommu_group/type", "DMA-FQ");
        let gpu = host.gpu_at(&behind_own_switch(index, 0), id, model);
        host.set(&gpu, "current_link_width", "1");
    }
    host
}

fn behind_own_switch(gpu: u32, port: u32) -> Vec<String> {
    let mut chain = in_domain(8 + gpu);
    chain.extend([
        format!("{:04x}:02:0{port}.0", 8 + gpu),
        format!("{:04x}:0{}:00.0", 8 + gpu, 3 + port),
    ]);
    chain
}

#[test]
fn a_coherent_gpu_gets_no_advice_on_slots_lanes_or_the_iommu() {
    record!();
    for (id, model) in [(0x2342, "NVIDIA GH200 480GB"), (0x2941, "NVIDIA GB200")] {
        let host = grace(id, model);
        host.expect(&["nccl-needs-setting"], 0);
        assert_eq!(host.json(&["topo"])["gpus"][0]["paths"][0]["width"], 16);
    }
}

#[test]
fn a_pcie_gpu_on_grace_needs_a_switch_from_driver_580() {
    record!();
    let host = grace(0x26b9, "NVIDIA L40S");
    (1..3).for_each(|domain| host.set(&in_domain(domain)[2], "iommu_group/type", "identity"));
    host.expect(&["chipset-unsupported"], 1);
    host.write(
        "proc/driver/nvidia/params",
        "GrdmaPciTopoCheckOverride: 1\n",
    );
    assert!(host.run(&["doctor"]).status.success());
}

#[test]
fn data_direct_pairs_a_gpu_with_the_nic_that_shares_its_vpd() {
    record!();
    let host = grace(0x31c2, "NVIDIA GB300");
    let functions = [0, 1].map(|gpu| {
        let chain = behind_own_switch(gpu, 1);
        let files = [
            ("vendor", "0x15b3"),
            ("device", "0x2100"),
            ("class", "0x080100"),
        ];
        host.add_device(
            &chain.iter().map(String::as_str).collect::<Vec<_>>(),
            &files,
            "mlx5_ib",
        );
        host.set_acs(&chain[3], 0x19);
        chain[4].clone()
    });
    host.expect(&[], 0);

    for (function, nic, uuid) in [(0, 2, "secret-a"), (1, 1, "secret-b")] {
        host.set_vpd(&functions[function], "V3", uuid);
        host.set_vpd(&in_domain(nic)[2], "V3", uuid);
    }
    host.expect(&[], 0);
    assert_eq!(host.best(), "mlx5_1 mlx5_0");
    assert!(!crate::snapshot::contents(&host).contains("secret"));

    let join = |address: &str, group| {
        host.link(&format!("sys/bus/pci/devices/{address}/iommu_group"), group)
    };
    join(&behind_own_switch(0, 0)[4], "../5");
    join(&functions[0], "../5");
    host.expect(&[], 0);
    join(&functions[0], "../6");
    host.expect(&["data-direct-isolated"], 0);
}

#[test]
fn the_nic_that_manages_the_nvswitches_and_an_smi_device_are_never_best() {
    record!();
    let host = Tree::healthy();
    host.take_down("mlx5_0");
    let address = host.nic_under(0, 2, "mlx5_1");
    host.set_vpd(&address, "VA", "MLX:MODL=C7010Z:SMDL=SW_MNG");
    host.nic_under(0, 1, "smi0");
    for (verbs, name) in [("uverbs0", "mlx5_0"), ("uverbs1", "mlx5_1")] {
        host.write(&format!("sys/class/infiniband_verbs/{verbs}/ibdev"), name);
    }
    host.expect(&["no-live-port"], 1);
    assert_eq!(host.best(), "-");
}

#[test]
fn a_guest_is_told_of_nccls_settings_and_never_to_move_a_card() {
    record!();
    let host = Tree::healthy().emptied();
    make_a_guest(&host, "OpenStack Foundation");
    host.add_management_nic(&in_domain(20), "mlx5_an0");
    for index in 0..2 {
        host.gpu_at(&in_domain(1 + index), 0x2330, "NVIDIA H100");
        let nic = host.nic_at(&in_domain(11 + index), &format!("mlx5_ib{index}"));
        host.set(&nic, "current_link_width", "8");
    }
    let notes = ["nccl-needs-setting", "virtual-machine"];
    host.expect(&notes, 0);
    assert_eq!(host.best(), "mlx5_ib0 mlx5_ib1");

    host.set(&in_domain(12)[2], "current_link_width", "2");
    host.expect(&["link-degraded", notes[0], notes[1]], 0);

    ["mlx5_ib0", "mlx5_ib1"]
        .into_iter()
        .for_each(|nic| host.take_down(nic));
    host.expect(&["no-live-port"], 1);
}

#[test]
fn a_container_is_told_what_to_start_it_with_and_nothing_of_the_hosts_boot() {
    record!();
    for marker in [
        ".dockerenv",
        "run/.containerenv",
        "run/secrets/kubernetes.io/x",
        ".singularity.d/x",
    ] {
        let host = Tree::healthy().with_pairs(2);
        for path in [marker, "dev/null", "etc/modules-load.d/other.conf"] {
            host.write(path, "");
        }
        host.remove("usr/lib/systemd");
        host.write("proc/self/limits", "Max locked memory 65536 65536 bytes\n");
        for index in 0..2 {
            host.write(
                &format!("sys/class/infiniband_verbs/uverbs{index}/ibdev"),
                &format!("mlx5_{index}"),
            );
        }
        host.expect(&["no-device-node"; 2], 1);

        assert!(host
            .run(&["doctor", "--for-node", "--fail-on", "info"])
            .status
            .success());
        host.write("dev/infiniband/uverbs1", "");
        host.expect(&["no-device-node"], 1);
        host.write("dev/nvidiactl", "");
        host.set(&nic_of(1), "current_link_width", "8");
        host.expect(
            &[
                "memlock-low",
                "far-nic",
                "link-degraded",
                "nccl-needs-setting",
            ],
            0,
        );

        assert_eq!(host.best(), "mlx5_1 mlx5_1");
    }
}

#[test]
fn a_node_whose_drivers_are_in_containers_is_sent_to_the_operators() {
    record!();
    let with_operators = |host: Tree| {
        host.write("run/nvidia/validations/.driver-ctr-ready", "");
        host.write("run/mellanox/drivers/.driver-ready", "");
        host.remove("lib/modules/RELEASE/updates");
        host
    };
    let no_gpu_driver = with_operators(Tree::idle());
    no_gpu_driver.write("proc/modules", "ib_uverbs 1 1 - Live 0x0\n");
    no_gpu_driver.unbind(crate::tree::GPU);
    for (host, code, status) in [
        (with_operators(Tree::idle()), "client-not-loaded", 0),
        (
            with_operators(Tree::stock(UBUNTU, "6.8.0", false)),
            "no-route",
            1,
        ),
        (no_gpu_driver, "no-gpu-driver", 1),
    ] {
        host.expect(&[code], status);
    }
}

#[test]
fn the_limit_of_the_listening_sshd_counts_only_if_logins_inherit_it() {
    record!();
    let host = Tree::healthy();
    let sshd = |pid: u32, limit: &str| {
        host.write(&format!("proc/{pid}/comm"), "sshd\n");
        host.write(
            &format!("proc/{pid}/limits"),
            &format!("Max locked memory {limit} {limit} bytes\n"),
        );
    };
    sshd(7, "65536");
    host.write("etc/security/limits.conf", "#* hard memlock unlimited\n");
    host.expect(&["memlock-low"], 0);
    host.write("etc/security/limits.d/hpc.conf", "* - memlock unlimited\n");
    host.expect(&[], 0);
    host.remove("etc/security");
    sshd(8, "unlimited");
    host.expect(&[], 0);
}

#[test]
fn a_trays_bluefields_neither_pass_for_its_fabric_nor_hide_a_dead_one() {
    record!();
    let host = grace(0x2941, "NVIDIA GB200");
    for index in 2..4 {
        host.gpu_at(&behind_own_switch(index, 0), 0x2941, "NVIDIA GB200");
        host.nic_at(&in_domain(1 + index), &format!("mlx5_{index}"));
        let address = host.nic_at(&in_domain(20 + index), &format!("ib{index}"));
        host.set(&address, "device", "0xa2dc");
    }
    assert_eq!(host.best(), "mlx5_0 mlx5_1 mlx5_2 mlx5_3");
    (1..4).for_each(|index| host.set_port(&format!("mlx5_{index}"), "rate", "100 Gb/sec"));
    host.expect(&["nic-slow", "nccl-needs-setting"], 0);
    (0..4).for_each(|index| host.take_down(&format!("mlx5_{index}")));
    host.expect(&["no-live-port"], 1);
}

#[test]
fn a_module_that_an_operator_cannot_unload_is_warned_of() {
    record!();
    let host = Tree::debian();
    host.load("rs_peermem", "-", "(OE)");
    host.write("proc/driver/rs_peermem/status", "backends=dma-buf\n");
    host.write("run/mellanox/drivers/.driver-ready", "");
    host.expect(&["dma-buf-only"], 0);
    host.write("run/nvidia/validations/.driver-ctr-ready", "");
    host.expect(&["dma-buf-only", "blocks-operator"], 0);
}
