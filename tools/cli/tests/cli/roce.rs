// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GIDs, the MTU and bonds.

use crate::boards::{IPV4, IPV6, LINK_LOCAL};
use crate::record;
use crate::tree::{Tree, BRIDGES};

fn rails() -> Tree {
    Tree::healthy().with_pairs(4).with_roce(4, 9000)
}

#[test]
fn topo_shows_the_best_gid_of_a_sparse_or_an_ipv6_table_and_the_mtu() {
    record!();
    let host = rails();
    host.set_roce("mlx5_1", 4, &[LINK_LOCAL, IPV4], 9000);
    host.set_roce("mlx5_2", 0, &[LINK_LOCAL, IPV6], 9000);
    host.set_roce("mlx5_3", 0, &[LINK_LOCAL, IPV6, IPV4], 4200);
    host.expect(&[], 0);
    host.run(&["topo"]);
}

#[test]
fn a_port_with_no_gid_is_never_best_and_a_host_with_none_fails() {
    record!();
    let host = rails();
    host.set_roce("mlx5_1", 0, &[LINK_LOCAL], 9000);
    host.set_roce("mlx5_2", 0, &[], 9000);
    host.expect(&["no-gid", "no-address"], 0);
    assert!(!host.best().contains("mlx5_2"));

    // Older kernels show the GIDs of interfaces in other network namespaces.
    host.remove("sys/class/net");
    host.write("sys/class/net/lo/mtu", "65536\n");
    host.expect(&["no-gid"], 1);
    host.write("run/secrets/kubernetes.io/token", "");
    host.expect(&["no-gid"], 1);
    assert!(host.run(&["doctor", "--for-node"]).status.success());
}

#[test]
fn a_table_that_cannot_be_read_is_not_checked() {
    record!();
    let host = Tree::healthy();
    host.set_port("mlx5_0", "link_layer", "Ethernet");
    assert!(host
        .expect(&[], 0)
        .contains("Not checked: the RoCE ports' GIDs"));
}

#[test]
fn a_small_mtu_is_a_fault_only_beside_a_larger_one() {
    record!();
    let host = rails().with_roce(4, 1500);
    host.expect(&[], 0);
    host.with_roce(3, 9000).expect(&["mtu-differs"], 0);
}

#[test]
fn a_bond_that_has_lost_a_member_is_reported_through_a_vlan() {
    record!();
    let host = rails();
    host.link("sys/class/net/eth_mlx5_0/lower_bond0", "../bond0");
    host.write("sys/class/net/bond0/bonding/slaves", "left right\n");
    let set = |member, status| {
        host.write(
            &format!("sys/class/net/{member}/bonding_slave/mii_status"),
            status,
        )
    };
    set("left", "up");
    set("right", "up");
    host.expect(&[], 0);
    set("right", "down");
    host.expect(&["nic-half-down"], 0);
    set("right", "up");
    host.write("sys/class/net/bond0/bonding/ad_num_ports", "1\n");
    host.expect(&["nic-half-down"], 0);
}

#[test]
fn a_dead_second_port_is_reported_where_like_cards_use_both() {
    record!();
    let host = Tree::healthy().with_pairs(2);
    let [port, switch, _, right] = BRIDGES;
    host.add_nic(
        &["pci0000:00", port, switch, right, "0000:04:00.1"],
        "mlx5_2",
        "mlx5_core",
    );
    let other = [
        "pci0000:10",
        "0000:10:01.0",
        "0000:11:00.0",
        "0000:12:01.0",
        "0000:14:00.1",
    ];
    host.add_nic(&other, "mlx5_3", "mlx5_core");
    host.take_down("mlx5_3");
    host.expect(&["nic-half-down"], 0);
    host.take_down("mlx5_2");
    host.expect(&[], 0);
}

#[test]
fn a_snapshot_has_no_address_and_no_name_of_an_interface() {
    let host = rails();
    host.set_roce("mlx5_1", 0, &[LINK_LOCAL, IPV6], 9000);
    let text = crate::snapshot::contents(&host);
    assert!(text.contains(r#""mtu": 9000"#));
    for planted in ["c7e7", "c633", "198.51", "5ec7", "eth_"] {
        assert!(!text.contains(planted), "{planted} is in:\n{text}");
    }
}
