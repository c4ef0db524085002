// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options for scripts, and the scripts that use them.

use crate::boards::{gpu_of, in_domain, nic_of};
use crate::record;
use crate::tree::{stdout, Tree, PROGRAM};
use std::fs;
use std::process::{Command, Output};

/// Runs `script` in the host's root, with stand-ins for the installed program and for `scontrol`.
fn run_script(script: &str, host: &Tree, node: &str) -> Output {
    let stand_ins = format!(
        r#"rs_peermem() {{ {PROGRAM} "$@" --root .; }}
        scontrol() {{ if [ $1 = show ]; then printf %s "$NODE"; else echo scontrol "$@"; fi; }}
        "#
    );
    let script = script
        .replace("=/usr/bin/rs-peermem ", "=rs_peermem ")
        .replace(" rs-peermem ", " rs_peermem ")
        .replace("/var/lib/prometheus/node-exporter", "etc");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &(stand_ins + &script)])
        .current_dir(host.root());
    record::add(
        &["the script, on", node],
        shell
            .envs([("SLURMD_NODENAME", "node7"), ("NODE", node)])
            .output()
            .unwrap(),
    )
}

/// What the health check does to a node for which `scontrol show node` has these lines.
fn health_check(host: &Tree, state: &str, reason: Option<&str>) -> String {
    let script = include_str!("../../../../packaging/monitoring/slurm-health-check");
    let reason = reason.map_or(String::new(), |reason| {
        format!("   Reason={reason} [root@2026]\n")
    });
    let said = stdout(&run_script(
        script,
        host,
        &format!("   State={state} ThreadsPerCore=1\n{reason}"),
    ));
    said.split_whitespace()
        .find_map(|word| word.strip_prefix("State="))
        .unwrap_or("nothing")
        .into()
}

fn with_an_unsupported_nic(host: Tree) -> Tree {
    host.set_driver(&host.add_management_nic(&in_domain(1), "cxgb4_0"), "cxgb4");
    host
}

#[test]
fn the_slurm_check_drains_a_node_with_its_true_root_cause() {
    record!();
    let sound = || with_an_unsupported_nic(Tree::healthy().with_pairs(2));
    assert_eq!(health_check(&sound(), "IDLE", None), "nothing");

    let (lost_a_gpu, is_dead) = (sound(), sound());
    lost_a_gpu.unbind(&gpu_of(1));
    lost_a_gpu.load("nv_peer_mem", "-", "(OE)");
    ["mlx5_0", "mlx5_1"]
        .into_iter()
        .for_each(|nic| is_dead.take_down(nic));
    for host in [lost_a_gpu, is_dead] {
        assert_eq!(health_check(&host, "MIXED", None), "DRAIN");
    }
}

#[test]
fn the_slurm_check_changes_only_its_own_reason_and_only_if_it_could_tell() {
    record!();
    let (sound, dead, unknown) = (Tree::healthy(), Tree::healthy(), Tree::healthy());
    dead.take_down("mlx5_0");
    unknown.spoil("sys/class/infiniband");
    let no_gpu = Tree::healthy().emptied();
    let ours = Some("rs-peermem: no-live-port: no port for GPU traffic is active: mlx5_0");
    for (host, state, reason, action) in [
        (&no_gpu, "IDLE\n   Gres=(null)", None, "nothing"),
        (&no_gpu, "IDLE\n   Gres=gpu:h100:8", None, "DRAIN"),
        (&unknown, "IDLE", None, "nothing"),
        (&unknown, "IDLE+DRAIN", ours, "nothing"),
        (&dead, "IDLE+DRAIN", Some("fan 3"), "nothing"),
        (&dead, "IDLE+DRAIN", ours, "nothing"),
        (&dead, "IDLE", ours, "DRAIN"),
        (&dead, "IDLE", Some("fan 3"), "DRAIN"),
        (&dead, "IDLE+DRAIN", Some("rs-peermem: no-gpu"), "DRAIN"),
        (&sound, "IDLE+DRAIN", Some("fan 3"), "nothing"),
        (&sound, "DOWN+DRAIN", ours, "nothing"),
        (&sound, "IDLE+DRAIN", ours, "RESUME"),
    ] {
        assert_eq!(
            health_check(host, state, reason),
            action,
            "{state} {reason:?}"
        );
    }
}

#[test]
fn the_script_for_node_exporter_writes_both_commands_metrics() {
    record!();
    let host = Tree::idle().with_pairs(3);
    host.take_down("mlx5_1");
    host.take_down("mlx5_2");
    let manual = include_str!("../../../../Documentation/clusters.md");
    let script = manual
        .split("```")
        .find(|block| block.contains("--prometheus;"))
        .unwrap();
    assert!(
        run_script(script.trim_start_matches("sh"), &host, "any node")
            .status
            .success()
    );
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
