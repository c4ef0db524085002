// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem compare`, and `doctor --baseline`.

use crate::boards::{gpu_of, in_domain, nic_of};
use crate::fleet::{lose_gpu, lose_nic, node, Fleet};
use crate::record;
use crate::tree::{stdout, Tree, BRIDGES, GPU};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::Output;

#[test]
fn each_kind_of_difference_is_named_with_its_usual_value() {
    record!();
    type Change = fn(&Tree);
    let cases: [(Change, &[&str]); 16] = [
        (
            |it| it.set(GPU, "resource", "0 0 0\n0x2000000000 0x23ffffffff 0"),
            &["GPU0 BAR1: 16 GiB, not 128 GiB"],
        ),
        (
            |it| {
                it.append(
                    "proc/driver/rs_peermem/status",
                    "pins=callback,persistent\n",
                )
            },
            &["kinds of pin: callback,persistent, not persistent,callback"],
        ),
        (
            |it| {
                it.write(
                    "proc/driver/nvidia/params",
                    "EnableResizableBar: 0\nExcludedGpus: \"GPU-1\"\n",
                )
            },
            &["NVreg_EnableResizableBar: 0, not 1"],
        ),
        (
            |it| {
                it.nic_under(0, 1, "mlx5_1");
                it.nic_under(1, 1, "mlx5_0");
            },
            &[
                "mlx5_0 name: mlx5_1, not mlx5_0",
                "mlx5_1 name: mlx5_0, not mlx5_1",
            ],
        ),
        (
            |it| lose_gpu(it, 1),
            &["GPUs: 3, not 4", "GPU1: missing, not present"],
        ),
        (
            |it| it.unbind(&gpu_of(2)),
            &["GPU2 driver: unbound, not nvidia"],
        ),
        (
            |it| it.remove("sys/class/infiniband/mlx5_1"),
            &["NICs: 3, not 4", "mlx5_1: missing, not present"],
        ),
        (
            |it| it.write("proc/sys/kernel/osrelease", "6.12.1\n"),
            &["kernel: 6.12.1, not 6.12.0-amd64"],
        ),
        (
            |it| it.write("sys/module/nvidia/version", "535.1\n"),
            &["GPU driver: 535.1, not 550.1"],
        ),
        (
            |it| it.write("sys/module/mlx5_core/version", "23.10\n"),
            &["OFED: 23.10, not 24.10"],
        ),
        (
            |it| it.append("proc/driver/rs_peermem/status", "version=0.1.0\n"),
            &["rs_peermem: 0.1.0, not 0.2.0"],
        ),
        (
            |it| it.write("sys/class/infiniband/mlx5_2/fw_ver", "28.1"),
            &["mlx5_2 firmware: 28.1, not 28.43.1014"],
        ),
        (
            |it| it.take_down("mlx5_3"),
            &["mlx5_3:1 state: DOWN, not ACTIVE"],
        ),
        (
            |it| {
                it.set_port("mlx5_0", "rate", "200 Gb/sec");
                it.set_port("mlx5_0", "counters/symbol_error", "9000");
            },
            &[
                "mlx5_0:1 rate: 200 Gb/s, not 400 Gb/s",
                "mlx5_0:1 errors: symbol_error, not none",
            ],
        ),
        (
            |it| {
                it.set(GPU, "current_link_width", "8");
                it.set(&nic_of(1), "current_link_speed", "8.0 GT/s PCIe");
            },
            &[
                "GPU0 PCIe width: x8, not x16",
                "mlx5_1 PCIe speed: 8 GT/s, not 32 GT/s",
            ],
        ),
        (
            |it| it.load("nv_peer_mem", "-", "(OE)"),
            &[
                "peer-memory client: rs_peermem and nv_peer_mem, not rs_peermem",
                "finding two-clients: given, not none",
            ],
        ),
    ];
    let fleet = Fleet::of(&node(), 3);
    for (change, expected) in cases {
        let host = node();
        change(&host);
        fleet.add(&host, ["odd"]);
        let expected: Vec<String> = expected.iter().map(|line| format!("odd: {line}")).collect();
        assert_eq!(fleet.outliers(&[]), expected);
    }
}

#[test]
fn what_differs_between_sound_nodes_is_ignored_and_old_snapshots_mix_in() {
    record!();
    let (sound, used) = (Tree::healthy().with_pairs(8), Tree::healthy().with_pairs(8));
    let fleet = Fleet::of(&sound, 2);
    used.set(GPU, "current_link_speed", "2.5 GT/s PCIe");
    used.set(GPU, "aer_dev_correctable", "TOTAL_ERR_COR 2");
    used.set_port("mlx5_0", "counters/link_downed", "1");
    used.set_port("mlx5_0", "counters/port_xmit_data", "987654321");
    used.append("proc/driver/rs_peermem/status", "registered=9\nfailed=2\n");
    used.add_virtual_functions(1, 2);
    fleet.add(&used, ["used"]);
    let old =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/snapshots/tree-eight-pairs.tar.gz");
    for index in 0..5 {
        fs::copy(&old, fleet.path(&format!("old{index}"))).unwrap();
    }
    assert!(fleet.compare(&[]).status.success());

    used.take_down("mlx5_7");
    fleet.add(&used, ["used"]);
    assert_eq!(
        fleet.outliers(&[]),
        ["used: mlx5_7:1 state: DOWN, not ACTIVE"]
    );
}

#[test]
fn each_hardware_type_is_compared_with_itself_and_a_loss_makes_no_type() {
    record!();
    let fleet = Fleet::of(&Tree::healthy().with_pairs(8), 9);
    let (small, other) = (node(), node());
    (0..4).for_each(|switch| other.set(&gpu_of(switch), "device", "0x20b2"));
    other.write("sys/module/nvidia/version", "535.1\n");
    fleet.add(&small, ["small1", "small2", "small3"]);
    fleet.add(&other, ["other1", "other2"]);
    fleet.add(&Tree::bare("", "6.1.0"), ["login1"]);
    fleet.compare(&[]);

    let (lost_one, lost_all) = (Tree::healthy().with_pairs(8), Tree::healthy().with_pairs(8));
    lose_gpu(&lost_one, 7);
    (0..8).for_each(|switch| lose_gpu(&lost_all, switch));
    lose_gpu(&small, 0);
    fleet.add(&lost_one, ["sick1", "sick2", "sick3"]);
    fleet.add(&lost_all, ["sick4"]);
    fleet.add(&small, ["small4"]);
    let mut counts = fleet.outliers(&[]);
    counts.retain(|line| line.contains("GPUs"));
    assert_eq!(
        counts.join("; "),
        "sick1: GPUs: 7, not 8; sick2: GPUs: 7, not 8; sick3: GPUs: 7, not 8; sick4: GPUs: 0, not \
         8; small4: GPUs: 3, not 4"
    );
}

#[test]
fn a_baseline_outvotes_the_majority_and_serves_the_doctor_too() {
    record!();
    let (good, changed) = (Fleet::of(&node(), 1), node());
    let baseline = good.path("gpu000");
    let baseline = ["--baseline", baseline.to_str().unwrap()];
    let doctor = |options: &[&str]| changed.run(&[&["doctor"], &baseline[..], options].concat());
    assert!(doctor(&[]).status.success());

    lose_gpu(&changed, 3);
    let fleet = Fleet::of(&changed, 3);
    assert_eq!(
        (fleet.outliers(&[]).len(), fleet.outliers(&baseline).len()),
        (0, 6)
    );
    assert_eq!(doctor(&[]).status.code(), Some(1));
    doctor(&[]);
    doctor(&["--brief"]);
    assert!(doctor(&["--ignore", "differs-from-baseline"])
        .status
        .success());
}

#[test]
fn a_damaged_snapshot_is_named_and_does_not_stop_the_rest() {
    record!();
    let fleet = Fleet::of(&node(), 0);
    assert_eq!(fleet.compare(&[]).status.code(), Some(2));
    fs::write(fleet.path("torn"), [0x1f, 0x8b, 8]).unwrap();
    assert_eq!(fleet.compare(&[]).status.code(), Some(2));

    fs::create_dir(fleet.0.path().join("gpu2")).unwrap();
    let host = node();
    fleet.add(&host, ["gpu1"]);
    host.take_down("mlx5_0");
    fleet.add(&host, ["gpu2/rs-peermem-snapshot"]);
    assert_eq!(
        fleet.outliers(&[]),
        ["gpu2: mlx5_0:1 state: DOWN, not ACTIVE"]
    );
    fleet.compare(&[]);
    assert_eq!(fleet.compare(&["/no/such"]).status.code(), Some(2));
}

#[test]
fn the_text_for_500_nodes_fits_a_screen() {
    record!();
    let host = node();
    let fleet = Fleet::of(&host, 500);
    host.write("sys/module/nvidia/version", "535.1\n");
    fleet.add(&host, (12..20).map(|index| format!("gpu{index:03}")));
    fleet.compare(&[]);

    for index in 0..40 {
        host.write("sys/class/infiniband/mlx5_0/fw_ver", &format!("28.{index}"));
        fleet.add(&host, [format!("gpu{}", 100 + 7 * index)]);
    }
    let said = stdout(&fleet.compare(&[]));

    assert!(
        said.lines().count() <= 24 && said.lines().all(|line| line.len() <= 100),
        "{said}"
    );
}

#[test]
fn a_finding_that_an_earlier_release_could_not_see_is_no_deviation_from_its_baseline() {
    record!();
    let host = Tree::healthy().with_pairs(8);
    host.write("usr/lib64/libc.so.6", "");
    let old =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/snapshots/tree-eight-pairs.tar.gz");
    fs::copy(old, host.path("old")).unwrap();
    let output = host.run(&["doctor", "--baseline", host.path("old").to_str().unwrap()]);
    assert!(output.status.success() && stdout(&output).contains("library-missing"));
}

#[test]
fn the_faulty_side_is_named_however_many_nodes_it_has() {
    record!();
    let faults: [fn(&Tree); 9] = [
        |it| it.set_acs(BRIDGES[3], 0x1d),
        |it| it.set_port("mlx5_0", "counters/symbol_error", "9000"),
        |it| it.write("proc/self/limits", "Max locked memory 65536 65536 bytes\n"),
        |it| it.take_down("mlx5_2"),
        |it| it.set_port("mlx5_2", "rate", "100 Gb/sec"),
        |it| it.set(GPU, "current_link_width", "8"),
        |it| it.unbind(GPU),
        |it| lose_gpu(it, 1),
        |it| lose_nic(it, 1),
    ];
    for fault in faults {
        let host = node();
        host.set_port("mlx5_0", "counters/symbol_error", "0");
        let fleet = Fleet::of(&host, 1);
        fault(&host);
        fleet.add(&host, (1..6).map(|index| format!("sick{index}")));
        let output = fleet.compare(&[]);
        assert!(
            stdout(&output).starts_with("5 of 6 nodes differ: sick[1-5]\n"),
            "{output:?}"
        );
    }
}

#[test]
fn one_node_with_a_further_or_a_faster_card_does_not_condemn_the_others() {
    record!();
    let changes: [fn(&Tree); 2] = [
        |it| drop(it.add_management_nic(&in_domain(1), "mlx5_9")),
        |it| {
            it.set(&nic_of(1), "device", "0x1023");
            it.set_port("mlx5_1", "rate", "800 Gb/sec");
        },
    ];
    for change in changes {
        let (fleet, host) = (Fleet::of(&node(), 4), node());
        change(&host);
        fleet.add(&host, ["odd"]);
        assert!(stdout(&fleet.compare(&[])).starts_with("1 of 5 nodes differ: odd\n"));
    }
}

#[test]
fn a_fault_of_every_node_is_said_once_and_can_be_accepted() {
    record!();
    let host = node();
    host.set_acs(BRIDGES[3], 0x1d);
    host.remove("sys/kernel/mm/memory_peers");
    let fleet = Fleet::of(&host, 4);
    fleet.add(&Tree::bare("", "6.1.0"), ["login1"]);
    assert_eq!(fleet.compare(&[]).status.code(), Some(1));
    assert_eq!(
        fleet.compare(&["--ignore", "acs-redirect"]).status.code(),
        Some(0)
    );
}

#[test]
fn nodes_that_have_lost_many_devices_make_no_type() {
    record!();
    let fleet = Fleet::of(&Tree::healthy().with_pairs(8), 9);
    let no_gpu = Tree::healthy().with_pairs(8);
    (0..8).for_each(|switch| lose_gpu(&no_gpu, switch));
    lose_nic(&no_gpu, 5);
    fleet.add(&no_gpu, ["sick1", "sick4", "sick5"]);
    fleet.add(&Tree::healthy().with_pairs(4), ["sick2", "sick3"]);
    assert!(stdout(&fleet.compare(&[])).starts_with("5 of 14 nodes differ: sick[1-5]\n"));
}

#[test]
fn what_could_not_be_compared_never_passes() {
    record!();
    let (host, status) = (node(), |output: Output| output.status.code().unwrap());
    let fleet = Fleet::of(&host, 1);
    assert_eq!(status(fleet.compare(&[])), 2);
    fs::create_dir_all(fleet.0.path().join("a/b/c/d")).unwrap();
    fleet.add(&host, ["a/b/c/d/deep"]);
    assert_eq!(status(fleet.compare(&["--nodes=2"])), 0);
    assert_eq!(status(fleet.compare(&["--nodes=3"])), 2);

    let dir = fleet.0.path().to_str().unwrap();
    assert_eq!(status(fleet.compare(&["--baseline", dir])), 2);
    assert_eq!(status(host.run(&["doctor", "--baseline", dir])), 2);
    fs::create_dir(fleet.0.path().join("gpu7")).unwrap();
    fs::write(fleet.path("gpu8"), "").unwrap();
    assert_eq!(status(fleet.compare(&[])), 2);
}

#[test]
fn a_snapshot_from_an_earlier_run_is_named() {
    record!();
    let (host, fleet) = (node(), Fleet::of(&node(), 2));
    tar::Archive::new(crate::snapshot::contents(&host).as_bytes())
        .unpack(fleet.0.path().join("old"))
        .unwrap();
    let file = fleet.0.path().join("old/rs-peermem-snapshot/facts.json");
    let mut facts: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    facts["taken_at"] = 1_767_225_600.into();
    fs::write(file, facts.to_string()).unwrap();
    let said = stdout(&fleet.compare(&[]));
    assert!(
        said.contains("from 2026-01-01T00:00:00Z to ") && said.ends_with("newest: old\n"),
        "{said}"
    );
}

#[test]
fn a_node_that_is_broken_or_has_a_spare_cable_makes_no_sound_node_look_faulty() {
    record!();
    let sound = || {
        let host = node();
        host.remove("sys/kernel/mm/memory_peers");
        host.add_management_nic(&in_domain(1), "mlx5_9");
        host.take_down("mlx5_9");
        host
    };
    let changes: [fn(&Tree); 3] = [
        |it| it.set_port("mlx5_9", "state", "4: ACTIVE"),
        |it| (0..4).for_each(|switch| lose_gpu(it, switch)),
        |it| it.write("proc/driver/rs_peermem/status", "backends=dma-buf\n"),
    ];
    for change in changes {
        let (fleet, host) = (Fleet::of(&sound(), 4), sound());
        change(&host);
        fleet.add(&host, ["odd"]);
        assert!(stdout(&fleet.compare(&[])).starts_with("1 of 5 nodes differ: odd\n"));
    }
}

#[test]
fn the_smaller_mtu_is_the_faulty_one_unless_only_one_node_has_a_larger() {
    record!();
    let fleet = Fleet::of(&node().with_roce(4, 1500), 4);
    fleet.add(&node().with_roce(4, 9000), ["jumbo1"]);
    assert!(stdout(&fleet.compare(&[])).starts_with("1 of 5 nodes differ: jumbo1\n"));
    fleet.add(&node().with_roce(4, 9000), ["jumbo2"]);
    assert!(stdout(&fleet.compare(&[])).starts_with("4 of 6 nodes differ: gpu"));
}
