// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chart's DaemonSet in Podman, while this scenario plays both Operators.
//!
//! `matrix/kubernetes.rs` in the rig leaves the image, the manifest and the driver containers'
//! roots in `/cache/kubernetes`.

use super::preload::assert_says;
use crate::harness::command;
use crate::placed::{Gpu, Region};
use crate::race::PATIENCE;
use crate::sim::MIB;
use crate::{module, perftest};
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

const GPU_FLAG: &str = "/run/nvidia/validations/.driver-ctr-ready";
const OFED_FLAG: &str = "/run/mellanox/drivers/.driver-ready";
const AGENT: &str = "rs-pod-agent";
/// The agent compiles the module before it is ready.
const BUILD_LIMIT: Duration = PATIENCE.saturating_mul(6);

#[track_caller]
fn sh(script: &str) -> String {
    let script = format!("cd /tmp; exec 2>&1; {script}");
    let output = std::process::Command::new("sh")
        .args(["-ec", &script])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{script}\n{said}");
    said
}

/// Leaves the host with no driver on its disk, and Podman with the image.
fn prepare_node() {
    let engine =
        "[engine]\nno_pivot_root = true\nevents_logger = 'none'\ncgroup_manager = 'cgroupfs'\n\
                  [containers]\nlog_driver = 'k8s-file'\n";
    fs::write("/etc/containers/containers.conf", engine).unwrap();
    let storage =
        "[storage]\ndriver = 'overlay'\ngraphroot = '/run/store'\nrunroot = '/run/podman'\n\
                   [storage.options]\nadditionalimagestores = ['/run/images']\n";
    fs::write("/etc/containers/storage.conf", storage).unwrap();
    sh("mount -t tmpfs -o mode=755 none /run; mount --make-rshared /
        mount -t cgroup2 none /sys/fs/cgroup
        mkdir -p /run/images /run/nvidia/driver /run/nvidia/validations /run/mellanox/drivers/usr/src
        mount --bind /cache/kubernetes/store /run/images
        modules=/lib/modules/$(uname -r)
        cp -R $modules/updates/dkms modules; mkdir ofed; cp -R /cache/kubernetes/ofa_kernel ofed
        rm -rf $modules/updates; depmod");
}

fn start_agent() {
    sh("podman kube play --replace --network host /cache/kubernetes/daemonset.yaml");
}

fn log() -> String {
    sh(&format!("podman logs {AGENT}"))
}

fn get(path: &str) -> String {
    let answer = TcpStream::connect("127.0.0.1:9847").and_then(|mut stream| {
        write!(stream, "GET {path} HTTP/1.1\r\n\r\n")?;
        io::read_to_string(stream)
    });
    answer.unwrap_or_default()
}

#[track_caller]
fn await_readiness(phrase: &str) {
    let start = Instant::now();
    loop {
        let answer = get("/readyz");
        let has_failed = answer.contains("error:") && !answer.contains("NVIDIA's own");
        if answer.contains(phrase) {
            return;
        }
        let limit = if answer.is_empty() {
            PATIENCE
        } else {
            BUILD_LIMIT
        };
        assert!(
            !has_failed && start.elapsed() < limit,
            "{answer}\n{}",
            log()
        );
        thread::sleep(Duration::from_secs(1));
    }
}

/// `builds` is how often the agent's present container has compiled.
#[track_caller]
fn expect_working(step: &str, builds: usize) {
    await_readiness("200 OK");
    let before = module::status().number("registered");
    perftest::run("ib_write_bw").expect(step);
    assert_eq!(module::status().number("registered"), before + 2, "{step}");
    let log = log();
    assert_eq!(
        log.matches("rs_peermem: building").count(),
        builds,
        "{step}: {log}"
    );
    fs::write("/dev/kmsg", format!("<4>guest: passed {step}\n")).unwrap();
}

/// Mounts the driver container's root, and sets the flag.
fn start_driver_pod(root: &str) {
    sh(&format!(
        "mount --bind {root} /run/nvidia/driver; touch {GPU_FLAG}"
    ));
}

fn stop_driver_pod() {
    sh(&format!("rm {GPU_FLAG}; umount /run/nvidia/driver"));
}

/// As the Operators do it: by name, with no retry. The agent has time to get in the way.
fn unload_by_name(names: &[&str]) {
    for name in names {
        command("rmmod", &[name]).unwrap();
        thread::sleep(Duration::from_secs(3));
    }
}

fn is_loaded() -> bool {
    Path::new("/sys/module/nvidia_peermem").exists()
}

scenarios!(
    fn the_agent_follows_both_operators_and_blocks_no_unload() {
        prepare_node();
        start_agent();
        await_readiness("waiting for the GPU Operator");
        let status = sh(&format!("podman exec {AGENT} cat /proc/1/status"));
        assert_says(&status, &["CapEff:\t0000000000010000", "NoNewPrivs:\t1"]);
        sh(&format!(
            "podman exec {AGENT} sh -c '! command -v rustc && ! touch /usr/x'"
        ));
        start_driver_pod("/cache/kubernetes/old");
        await_readiness("waiting for the Network Operator");
        sh("insmod modules/nvidia-current-open-peermem.ko; mount --bind ofed /run/mellanox/drivers/usr/src");
        fs::write(OFED_FLAG, "").unwrap();
        await_readiness("driver.rdma.enabled=false");
        unload_by_name(&["nvidia_peermem"]);
        expect_working("the first start", 1);

        // Under the label gpu.deploy.client, the manager evicts the agent. The new pod keeps the
        // loaded driver, and has only its source.
        stop_driver_pod();
        sh(&format!(
            "podman stop {AGENT}; mkdir restarted; cp -R /cache/kubernetes/old/usr restarted"
        ));
        assert!(!is_loaded());
        start_driver_pod("restarted");
        start_agent();
        expect_working("a driver pod's restart", 0);

        // Under the default label the agent keeps running, and a killed pod leaves its flag.
        unload_by_name(&["nvidia_peermem", "nvidia"]);
        stop_driver_pod();
        sh("insmod /cache/kubernetes/new/lib/modules/*/kernel/nvidia.ko");
        start_driver_pod("/cache/kubernetes/new");
        expect_working("a driver upgrade", 1);
        assert_says(
            &fs::read_to_string("/sys/module/nvidia/version").unwrap(),
            &["580."],
        );

        fs::remove_file(OFED_FLAG).unwrap();
        sh("rdma link delete rxe0");
        unload_by_name(&["nvidia_peermem", "rdma_rxe", "sim_core"]);
        sh("insmod modules/sim_core.ko; insmod modules/rdma_rxe.ko; rdma link add rxe0 type rxe netdev nic0");
        assert!(!is_loaded());
        fs::write(OFED_FLAG, "").unwrap();
        expect_working("an OFED restart", 1);

        sh(&format!("podman kill {AGENT}"));
        assert!(is_loaded());
        start_agent();
        expect_working("the agent's death", 0);

        // libcuda would keep the driver open, and so block its unloading below.
        let gpu = Gpu::new();
        let region = Region::new(2 * MIB).unwrap();
        let metrics = get("/metrics");
        assert_says(
            &metrics,
            &["\nrs_peermem_regions 1\n", "\nrs_peermem_doctor_ok "],
        );
        assert!(
            !metrics.contains("guest") && !metrics.contains("no-device-node"),
            "{metrics}"
        );
        sh(&format!("podman stop {AGENT}"));
        assert_says(&log(), &["left loaded, because regions are live"]);
        drop((region, gpu));

        start_agent();
        expect_working("a stop with a live region", 0);
        sh("podman kube down /cache/kubernetes/daemonset.yaml");
        assert!(!is_loaded());
        unload_by_name(&["nvidia"]);
        sh("insmod modules/nvidia-current-open.ko; insmod modules/nvidia-current-open-peermem.ko");
        perftest::run("ib_write_bw").expect("NVIDIA's client, after the uninstall");
        unload_by_name(&["nvidia_peermem"]);
    }
);
