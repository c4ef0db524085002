// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ports, links and the IOMMU.

use crate::boards::{gpu_of, in_domain, nic_of};
use crate::record;
use crate::tree::{stdout, Tree, BRIDGES, GPU, NIC};

fn four_pairs() -> Tree {
    Tree::healthy().with_pairs(4)
}

#[test]
fn a_gpus_own_nic_is_reported_when_it_is_down_slow_or_unbound() {
    record!();
    let host = four_pairs();
    host.take_down("mlx5_0");
    host.set_port("mlx5_1", "rate", "200 Gb/sec (2X NDR)");
    host.remove("sys/class/infiniband/mlx5_2");
    host.unbind(&nic_of(2));
    host.expect(&["nic-down", "nic-slow", "nic-unbound"], 0);
    assert_eq!(host.best(), "mlx5_3 mlx5_3 mlx5_3 mlx5_3");
}

#[test]
fn one_of_several_nics_of_a_gpu_is_missed_if_the_other_gpus_have_theirs() {
    record!();
    let host = Tree::healthy().with_pairs(2);
    host.nic_under(0, 2, "mlx5_2");
    host.nic_under(1, 2, "mlx5_3");
    host.expect(&[], 0);
    host.take_down("mlx5_3");
    host.expect(&["nic-down"], 0);
}

#[test]
fn spare_ports_management_nics_and_idle_gpus_are_no_faults() {
    record!();
    let host = four_pairs();
    let [port, switch, _, right] = BRIDGES;
    host.add_nic(
        &["pci0000:00", port, switch, right, "0000:04:00.1"],
        "mlx5_4",
        "mlx5_core",
    );
    host.take_down("mlx5_4");
    host.nic_under(1, 2, "mlx5_5");
    host.take_down("mlx5_5");
    host.nic_under(2, 2, "mlx5_6");
    host.set_port("mlx5_6", "rate", "200 Gb/sec (4X HDR)");
    let management = host.add_management_nic(&in_domain(1), "mlx5_7");
    host.set(&management, "current_link_width", "4");
    host.set(GPU, "current_link_speed", "2.5 GT/s PCIe");
    host.set_port("mlx5_0", "counters/link_downed", "1");
    host.expect(&[], 0);
    assert_eq!(host.best(), "mlx5_0 mlx5_1 mlx5_2 mlx5_3");
}

#[test]
fn a_node_with_no_live_port_fails_even_if_its_management_nic_is_up() {
    record!();
    for (pairs, is_the_same_model) in [(1, false), (1, true), (4, false), (4, true)] {
        let host = Tree::healthy().with_pairs(pairs);
        let address = host.add_management_nic(&in_domain(1), "mlx5_9");
        if is_the_same_model {
            host.set(&address, "device", "0x1021");
            host.set(&address, "class", "0x020700");
        }
        (0..pairs).for_each(|index| host.take_down(&format!("mlx5_{index}")));
        host.set_port("mlx5_0", "state", "2: INIT");
        host.expect(&["no-live-port"], 1);
    }
}

#[test]
fn uncabled_spare_cards_do_not_condemn_the_only_live_one() {
    record!();
    let host = Tree::healthy();
    for index in 1..4 {
        let name = format!("mlx5_{index}");
        host.add_management_nic(&in_domain(index), &name);
        host.take_down(&name);
    }
    host.expect(&[], 0);
}

#[test]
fn a_slow_pcie_link_is_a_fault_unless_the_slot_is_no_faster() {
    record!();
    let host = four_pairs();
    host.set(NIC, "current_link_speed", "16.0 GT/s PCIe");
    host.expect(&["link-degraded"], 0);
    host.set(BRIDGES[3], "max_link_speed", "16.0 GT/s PCIe");
    host.expect(&[], 0);
}

#[test]
fn error_counters_and_odd_firmware_are_reported() {
    record!();
    let host = four_pairs();
    let aer = |count| format!("RxErr 0\nBadTLP {count}\nTOTAL_ERR_COR {count}");
    host.set(&gpu_of(1), "aer_dev_correctable", &aer(3));
    host.set_port("mlx5_1", "counters/symbol_error", "7");
    host.set_port("mlx5_1", "counters/port_rcv_errors", "N/A (no PMA)");
    host.expect(&[], 0);

    host.set(&gpu_of(1), "aer_dev_correctable", &aer(50_000));
    host.set(BRIDGES[3], "aer_dev_fatal", "TOTAL_ERR_FATAL 1");
    host.set_port("mlx5_1", "counters/symbol_error", "65535");
    host.write("sys/class/infiniband/mlx5_3/fw_ver", "28.39.1002\n");
    host.expect(&["port-errors", "pcie-errors", "firmware-differs"], 0);
}

#[test]
fn a_translating_iommu_is_an_error_from_linux_6_12_where_traffic_reaches_it() {
    record!();
    let host = Tree::healthy();
    host.set(NIC, "iommu_group/type", "DMA-FQ");
    host.expect(&["iommu-translating"], 0);
    host.write(&format!("sys/bus/pci/devices/{}/config", BRIDGES[3]), "");
    host.expect(&["iommu-translating"], 0);
    host.set_acs(BRIDGES[3], 0x1d);
    host.expect(&["iommu-translating"], 1);

    for (release, codes, status) in [
        ("6.12.0", &["iommu-translating"][..], 1),
        ("6.11.9", &["iommu-translating", "nccl-needs-setting"], 0),
    ] {
        let host = Tree::stock("ID=debian\n", release, true)
            .with_ofed()
            .with_client()
            .emptied();
        host.gpu_at(
            &["pci0000:00", "0000:00:02.0", "0000:08:00.0"].map(String::from),
            0x2330,
            "H100",
        );
        host.add_nic(
            &["pci0000:00", "0000:00:03.0", "0000:09:00.0"],
            "mlx5_0",
            "mlx5_core",
        );
        host.set("0000:09:00.0", "iommu_group/type", "DMA");
        host.write("proc/sys/kernel/arch", "aarch64\n");
        host.expect(codes, status);
    }
}

#[test]
fn like_findings_are_given_once_with_their_devices() {
    record!();
    let host = four_pairs();
    (0..4).for_each(|switch| host.set(&nic_of(switch), "current_link_width", "8"));
    host.expect(&["link-degraded"], 0);
    let devices: Vec<String> = (0..4).map(nic_of).collect();
    assert_eq!(
        host.json(&["doctor"])["findings"][0]["devices"],
        serde_json::json!(devices)
    );
    assert_eq!(stdout(&host.run(&["doctor"])).matches("Reseat").count(), 1);
}

#[test]
fn a_fabric_that_is_slow_or_unbound_throughout_is_not_replaced_by_another_nic() {
    record!();
    let host = four_pairs();
    let storage = host.add_management_nic(&in_domain(1), "mlx5_9");
    host.set_port("mlx5_9", "rate", "100 Gb/sec");
    (0..4).for_each(|index| host.set_port(&format!("mlx5_{index}"), "rate", "10 Gb/sec"));
    assert_eq!(host.best(), "mlx5_0 mlx5_1 mlx5_2 mlx5_3");

    (0..4).for_each(|index| host.remove(&format!("sys/class/infiniband/mlx5_{index}")));
    host.set_driver(&storage, "cxgb4");
    host.expect(&["no-live-port"], 1);
}

#[test]
fn dead_cards_that_are_ignored_or_set_aside_do_not_condemn_a_live_one() {
    record!();
    let host = Tree::healthy();
    host.add_management_nic(&in_domain(1), "mlx5_9");
    host.take_down("mlx5_0");
    host.expect(&["no-live-port"], 1);
    assert!(host.run(&["doctor", "--ignore", "mlx5_0"]).status.success());
    host.remove("sys/class/infiniband/mlx5_0");
    host.set_driver(NIC, "vfio-pci");
    assert!(host.run(&["doctor"]).status.success());
}

#[test]
fn a_lost_nic_is_blamed_and_not_the_iommu_or_the_slots() {
    record!();
    let host = four_pairs();
    (0..4).for_each(|switch| host.set(&nic_of(switch), "iommu_group/type", "DMA"));
    host.take_down("mlx5_0");
    host.expect(&["nic-down", "iommu-translating"], 1);
    assert_eq!(host.best(), "- mlx5_1 mlx5_2 mlx5_3");

    let host = four_pairs();
    host.remove("sys/class/infiniband/mlx5_2");
    host.remove(&format!("sys/bus/pci/devices/{}", nic_of(2)));
    host.expect(&["far-nic", "nccl-needs-setting"], 0);
}
