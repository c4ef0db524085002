// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem topo`.

use crate::tree::{assert_says, stdout, Tree, BRIDGES, NIC};

#[test]
fn the_tree_and_the_table_show_each_distance_and_the_best_nic() {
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
    let expected = "\
pci0000:00
`- 0000:00:01.0
   `- 0000:01:00.0
      |- 0000:02:00.0
      |  `- 0000:03:00.0  GPU0, NVIDIA H100, x16, NUMA 0
      |- 0000:02:01.0  ACS
      |  `- 0000:04:00.0  mlx5_0, x8 of x16, NUMA 0
      `- 0000:02:02.0
         `- 0000:05:00.0
            `- 0000:06:00.0
               `- 0000:07:00.0  GPU1, H, x16, NUMA 0
pci0000:80
|- 0000:80:01.0
|  `- 0000:81:00.0  GPU2, H, x16, NUMA 0
`- 0000:80:02.0
   `- 0000:82:00.0  mlx5_1, x16, NUMA 1

      mlx5_0      mlx5_1   best
GPU0  PIX x8 ACS  SYS x16  mlx5_0
GPU1  PXB x8 ACS  SYS x16  mlx5_0
GPU2  NODE x8     PHB x16  mlx5_1
";
    assert_says(&stdout(&host.run(&["topo"])), &[expected]);
}

/// `KEEP_HOST=DIR` also leaves a copy, for the benchmark in `Documentation/testing.md`.
#[test]
fn eight_gpus_and_eight_nics_pair_off() {
    let host = Tree::healthy();
    for index in 1..8 {
        let at = |bus: u32, slot: u32| format!("0000:{:02x}:{slot:02x}.0", index * 16 + bus);
        let above = [format!("pci0000:{index}0"), at(0, 1), at(1, 0)];
        let above: Vec<&str> = above.iter().map(String::as_str).collect();
        host.add_gpu(
            &[&above[..], &[&at(2, 0), &at(3, 0)]].concat(),
            0x2330,
            "NVIDIA H100",
        );
        host.add_nic(
            &[&above[..], &[&at(2, 1), &at(4, 0)]].concat(),
            &format!("mlx5_{index}"),
            "mlx5_core",
        );
    }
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
    if let Some(dir) = std::env::var_os("KEEP_HOST") {
        std::process::Command::new("cp")
            .arg("-a")
            .arg(host.root())
            .arg(dir)
            .status()
            .unwrap();
    }
}
