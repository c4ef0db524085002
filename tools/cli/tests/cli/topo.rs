// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem topo`.

use crate::record;
use crate::tree::{assert_says, stdout, Tree, BRIDGES, NIC};
use serde_json::json;

#[test]
fn the_tree_and_the_table_show_each_distance_and_the_best_nic() {
    record!();
    let host = Tree::healthy();
    let [port, switch, _, right] = BRIDGES;
    host.add_gpu(
        &[
            "pci0000:00",
            port,
            switch,
            "0000:02:02.0",
            "0000:05:00.0",
            "0000:06:00.0",
            "0000:07:00.0",
        ],
        0x2330,
        "H",
    );
    host.add_gpu(&["pci0000:80", "0000:80:01.0", "0000:81:00.0"], 0x2330, "H");
    host.add_nic(
        &["pci0000:80", "0000:80:02.0", "0000:82:00.0"],
        "mlx5_1",
        "mlx5_core",
    );
    host.set("0000:82:00.0", "numa_node", "1");
    host.set(NIC, "current_link_width", "8");
    host.set_acs(right, 0x1d);

    host.run(&["topo"]);
}

#[test]
fn eight_gpus_and_eight_nics_pair_off() {
    record!();
    let host = Tree::healthy().with_pairs(8);
    host.expect(&[], 0);
    let said = stdout(&host.run(&["topo"]));
    let rows: Vec<&str> = said
        .lines()
        .filter(|line| line.starts_with("GPU"))
        .collect();
    assert!(
        (0..8).all(|index| rows[index].ends_with(&format!("mlx5_{index}"))),
        "{said}"
    );
}

#[test]
fn dead_ports_are_marked_and_names_are_in_natural_order() {
    record!();
    let host = Tree::healthy().with_pairs(3);
    host.nic_under(1, 2, "mlx5_10");
    host.take_down("mlx5_1");
    host.run(&["topo"]);
    let topo = host.json(&["topo"]);
    let (gpu, path) = (&topo["gpus"][1], &topo["gpus"][1]["paths"][3]);
    assert_eq!(
        json!([
            topo["schema"],
            gpu["address"],
            gpu["model"],
            gpu["best"],
            topo["nics"][1]["is_down"]
        ]),
        json!([1, "0000:13:00.0", "NVIDIA H100", "mlx5_10", true])
    );
    assert_eq!(
        json!([path["nic"], path["distance"], path["width"]]),
        json!(["mlx5_10", "PIX", 16])
    );
}

#[test]
fn the_environment_names_only_the_live_ports_of_the_gpus_own_nics() {
    record!();
    let host = Tree::healthy().with_pairs(3);
    host.add_management_nic(&crate::boards::in_domain(1), "mlx5_9");
    host.take_down("mlx5_1");
    assert_eq!(
        stdout(&host.run(&["topo", "--env"])),
        "export NCCL_IB_HCA==mlx5_0:1,mlx5_2:1\nexport UCX_NET_DEVICES=mlx5_0:1,mlx5_2:1\n"
    );
    host.take_down("mlx5_0");
    host.take_down("mlx5_2");
    let output = host.run(&["topo", "--env"]);
    assert_eq!((output.status.code(), output.stdout), (Some(1), Vec::new()));
}

#[test]
fn a_thousand_virtual_functions_are_counted_and_fit_in_a_snapshot() {
    let host = Tree::healthy().with_pairs(8);
    (0..8).for_each(|switch| host.add_virtual_functions(switch, 127));
    host.expect(&[], 0);
    let said = stdout(&host.run(&["topo"]));
    assert_says(&said, &["127 virtual functions", "Not shown: 1016 "]);
    assert!(
        said.lines().count() < 80 && said.lines().all(|line| line.len() <= 100),
        "{said}"
    );
    assert_eq!(host.json(&["topo"])["nics"].as_array().unwrap().len(), 1024);
}
