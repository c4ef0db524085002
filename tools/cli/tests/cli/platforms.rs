// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Platforms with no GPUDirect RDMA, drivers that the doctor does not know, and lost devices.

use crate::boards::{gpu_of, in_domain, nic_of};
use crate::record;
use crate::tree::{stdout, Tree, BRIDGES, GPU, NIC};

fn with_gpu(id: u32, model: &str) -> Tree {
    let host = Tree::debian().emptied();
    host.gpu_at(&in_domain(1), id, model);
    host.nic_at(&in_domain(2), "mlx5_0");
    host.with_roce(1, 9000)
}

#[test]
fn a_gpu_with_no_gpudirect_is_checked_for_rdma_on_host_memory() {
    record!();
    for (id, model, code) in [
        (0x2e12, "NVIDIA GB10", "platform-unsupported"),
        (0x2b00, "NVIDIA Thor", "platform-unsupported"),
        (0x2684, "NVIDIA GeForce RTX 4090", "gpu-unsupported"),
    ] {
        let host = with_gpu(id, model);
        let required = || {
            let output = host.run(&["doctor", "--brief", "--require", "host-memory"]);
            (
                output.status.code().unwrap(),
                stdout(&output).split(':').next().unwrap().to_owned(),
            )
        };
        host.expect(&[code], 1);
        assert_eq!(required(), (0, "ok".into()));

        host.write("proc/self/limits", "Max locked memory 65536 65536 bytes\n");
        host.write("proc/meminfo", "CmaTotal: 0 kB\nCmaFree: 4600000 kB\n");
        host.expect(&[code, "kexec-handover", "memlock-low"], 1);
        assert_eq!(required(), (1, "kexec-handover".into()));
        host.set_roce("mlx5_0", 0, &[], 9000);
        assert_eq!(required(), (1, "no-gid".into()));
        host.take_down("mlx5_0");
        assert_eq!(required(), (1, "no-live-port".into()));
    }
}

#[test]
fn wsl_and_confidential_guests_are_named() {
    record!();
    for device in ["dev/dxg", "dev/sev-guest", "dev/tdx_guest"] {
        let host = Tree::healthy();
        host.write(device, "");
        host.write("dev/infiniband/uverbs0", "");
        host.expect(&["platform-unsupported"], 1);
    }
}

#[test]
fn a_vendors_own_driver_is_unknown_and_no_fault() {
    record!();
    let host = Tree::stock("ID=alinux\n", "5.10.134-al8", false);
    host.set_driver(NIC, "erdma");
    host.write("sys/module/erdma/taint", "OE\n");
    assert_eq!(host.run(&["doctor"]).status.code(), Some(2));
    host.write("sys/module/erdma/taint", "\n");
    assert_eq!(host.run(&["doctor"]).status.code(), Some(1));
}

#[test]
fn a_device_that_has_left_the_bus_fails_a_host_that_still_has_a_route() {
    record!();
    for address in [gpu_of(2), nic_of(2)] {
        let host = Tree::healthy().with_pairs(4);
        host.drop_off_the_bus(&address);
        host.expect(&["device-lost"], 1);
    }
    let host = Tree::healthy().with_pairs(4);
    (0..3).for_each(|index| host.take_down(&format!("mlx5_{index}")));
    host.expect(&["nic-down"], 1);
}

#[test]
fn gpus_on_nvlink_need_no_nic_each() {
    record!();
    let host = Tree::healthy().with_pairs(2);
    for domain in 1..3 {
        host.gpu_at(&in_domain(domain), 0x2324, "NVIDIA H800");
    }
    host.expect(&["far-nic", "nccl-needs-setting"], 0);
    host.add_device(
        &["pci0000:f0", "0000:f0:00.0"],
        &[("vendor", "0x10de"), ("class", "0x068000")],
        "nvidia-nvswitch",
    );
    host.expect(&[], 0);
}

#[test]
fn the_iommu_is_an_error_only_where_nothing_maps_gpu_memory() {
    record!();
    let behind_iommu = |driver: &str, module: &str| {
        let host = Tree::healthy();
        host.set(NIC, "iommu_group/type", "DMA-FQ");
        host.set_acs(BRIDGES[3], 0x1d);
        host.write("sys/module/nvidia/version", driver);
        host.append(
            "proc/driver/rs_peermem/status",
            &format!("version={module}\n"),
        );
        host
    };
    for (driver, module, statuses, best) in [
        ("595.45.04", "0.2.0", [1, 1, 1], "-"),
        ("595.45.04", "0.3.0", [0, 0, 1], "mlx5_0"),
        ("610.43.02", "0.2.0", [0, 0, 0], "mlx5_0"),
        ("615.71.09", "0.2.0", [0, 0, 0], "mlx5_0"),
    ] {
        let host = behind_iommu(driver, module);
        let runs = [
            &["doctor", "--fail-on", "error"][..],
            &["doctor", "--brief", "--require", "peer-memory"],
            &["doctor", "--brief", "--require", "dma-buf"],
        ];
        let found = runs.map(|arguments| host.run(arguments).status.code().unwrap());
        assert_eq!(
            (found, &*host.best()),
            (statuses, best),
            "{driver}, {module}"
        );
    }
    behind_iommu("595.45.04", "0.2.0").run(&["topo"]);
}

#[test]
fn acs_on_connectx_8_is_left_to_rdma_topo() {
    record!();
    let host = Tree::healthy();
    host.set(NIC, "device", "0x1023");
    host.set(GPU, "device", "0x3182");
    host.set_acs(BRIDGES[3], 0x1d);
    assert!(host
        .expect(&["acs-redirect"], 0)
        .contains("rdma_topo check"));
}
