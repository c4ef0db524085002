// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options for scripts, and the manual's scripts that use them.

use crate::boards::{gpu_of, in_domain, nic_of};
use crate::record;
use crate::tree::{stdout, Tree, PROGRAM};
use std::fs;
use std::process::Command;

/// Runs one of the manual's own scripts, with a stand-in for `scontrol`.
fn run_the_manuals(number: usize, host: &Tree) -> String {
    let manual = include_str!("../../../../Documentation/monitoring.md");
    let script = manual
        .split("```sh\n")
        .nth(1 + number)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let stand_ins = format!(
        "rs_peermem() {{ {PROGRAM} \"$@\" --root .; }}; scontrol() {{ printf '%s\\n' \"$@\"; }}\n"
    );
    let script = script
        .replace("rs-peermem ", "rs_peermem ")
        .replace("/var/lib/prometheus/node-exporter", "etc");
    let output = Command::new("sh")
        .args(["-c", &(stand_ins + &script)])
        .env("SLURMD_NODENAME", "node7")
        .current_dir(host.root())
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    stdout(&record::add(&["the manual's script"], output))
}

fn with_an_unsupported_nic(host: Tree) -> Tree {
    host.set_driver(&host.add_management_nic(&in_domain(1), "cxgb4_0"), "cxgb4");
    host
}

#[test]
fn the_slurm_check_drains_a_node_with_its_true_root_cause() {
    record!();
    let sound = || with_an_unsupported_nic(Tree::healthy().with_pairs(2));
    assert_eq!(run_the_manuals(0, &sound()), "");

    let (lost_a_gpu, is_dead) = (sound(), sound());
    lost_a_gpu.unbind(&gpu_of(1));
    lost_a_gpu.load("nv_peer_mem", "-", "(OE)");
    ["mlx5_0", "mlx5_1"]
        .into_iter()
        .for_each(|nic| is_dead.take_down(nic));
    for host in [
        lost_a_gpu,
        is_dead,
        with_an_unsupported_nic(Tree::idle()),
        with_an_unsupported_nic(Tree::debian()),
    ] {
        run_the_manuals(0, &host);
    }
}

#[test]
fn the_script_for_node_exporter_writes_both_commands_metrics() {
    record!();
    let host = Tree::idle().with_pairs(3);
    host.take_down("mlx5_1");
    host.take_down("mlx5_2");
    run_the_manuals(1, &host);
    let file = fs::read_to_string(host.path("etc/rs_peermem.prom")).unwrap();
    let printed = ["status", "doctor"].map(|it| stdout(&host.run(&[it, "--prometheus"])));
    assert_eq!(file, printed.concat());
    host.take_down("mlx5_0");
    let output = host.run(&["doctor", "--prometheus"]);
    assert!(output.status.success() && stdout(&output).contains("\nrs_peermem_doctor_ok 0\n"));
}

#[test]
fn ignore_takes_a_code_or_any_name_of_a_device() {
    record!();
    let host = Tree::healthy().with_pairs(3);
    host.take_down("mlx5_1");
    host.unbind(&gpu_of(2));
    let brief = |ignored: &str| {
        let output = host.run(&[
            "doctor",
            "--brief",
            "--fail-on",
            "Warning",
            "--ignore",
            ignored,
        ]);
        (output.status.code().unwrap(), stdout(&output))
    };
    let address = nic_of(1);
    for nic in [
        "nic-down",
        "NIC_DOWN",
        "mlx5_1",
        "mlx5_1:1",
        &address,
        &address[5..],
    ] {
        assert_eq!(brief(&format!("GPU2,{nic}")).0, 0, "{nic}");
    }
    assert!(brief("no-gpu-driver,mlx5_10,0000:ff:00.0")
        .1
        .starts_with("nic-down: "));
    assert!(brief("mlx5_1").1.starts_with("no-gpu-driver: "));
    assert_eq!(brief("nic-dwon").0, 2);

    // A finding can be ignored, and a dead route cannot.
    host.take_down("mlx5_0");
    host.take_down("mlx5_2");
    let reason = "route-unavailable: peer memory: no port for GPU traffic is active\n";
    assert_eq!(brief("no-live-port"), (1, reason.into()));
}

#[test]
fn a_required_route_gets_its_own_fix() {
    record!();
    let proprietary = Tree::stock("ID=rhel\nVERSION_ID=9.6\n", "5.14.0-570.el9", false)
        .with_ofed()
        .with_client();
    proprietary.expect(&[], 0);
    for (host, route) in [
        (Tree::debian(), "peer_memory"),
        (Tree::idle(), "peer-memory"),
        (proprietary, "DMABUF"),
    ] {
        let first = &host.json(&["doctor", "--require", route])["findings"][0];
        assert_eq!(first["severity"], "error");
    }
}
