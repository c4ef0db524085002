// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chart under a real kubelet, while this scenario plays both Operators.
//!
//! `matrix/kubernetes.rs` in the rig leaves the programs, the images and the driver containers'
//! roots in `/cache/kubernetes`.

use super::preload::assert_says;
use crate::harness::command;
use crate::placed::{Gpu, Region};
use crate::race::PATIENCE;
use crate::sim::MIB;
use crate::{module, perftest, race};
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

const GPU_FLAG: &str = "/run/nvidia/validations/.driver-ctr-ready";
const OFED_FLAG: &str = "/run/mellanox/drivers/.driver-ready";
const FILES: &str = "/src/tests/guest/kubernetes";
const LABEL: &str = "kubectl label --overwrite node/guest";
/// The agent compiles the module before it is ready.
const BUILD_LIMIT: Duration = PATIENCE.saturating_mul(6);

#[track_caller]
fn sh(script: &str) -> String {
    let script = format!(
        "cd /tmp; exec 2>&1; export HOME=/root KUBECONFIG=/cache/kubernetes/config
         PATH=/cache/kubernetes/bin:$PATH; {script}"
    );
    let output = std::process::Command::new("sh")
        .args(["-ec", &script])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{script}\n{said}\n{}", logs());
    said
}

fn await_success(script: &str) -> String {
    sh(&format!(
        "timeout 1800 sh -c 'until {script}; do sleep 2; done'"
    ))
}

/// The end of what each daemon and each container has said.
fn logs() -> String {
    let tails = "tail -n 25 /run/logs/* /var/log/pods/*/*/* 2>&1 | cut -c-400";
    command("sh", &["-c", tails]).unwrap_or_default()
}

/// Leaves the host with no driver on its disk.
fn prepare_node() {
    sh(&format!("timeout 3600 {FILES}/start-node"));
    sh(
        "mkdir -p /run/nvidia/driver /run/nvidia/validations /run/mellanox/drivers/usr/src
        modules=/lib/modules/$(uname -r)
        cp -R $modules/updates/dkms modules; mkdir ofed; cp -R /cache/kubernetes/ofa_kernel ofed
        rm -rf $modules/updates; depmod",
    );
}

/// As the GPU Operator's manager does it, by the label that the DaemonSet selects.
fn start_agent() {
    sh(&format!(
        "{LABEL} nvidia.com/gpu.deploy.driver=true network.nvidia.com/operator.mofed.wait=false"
    ));
}

fn evict_agent() {
    sh(&format!("{LABEL} nvidia.com/gpu.deploy.driver=paused"));
    await_no_agent();
}

fn await_no_agent() {
    await_success("kubectl get pods 2>&1 | grep \"No resources\"");
}

fn agents_pid() -> String {
    sh("busybox pidof setup").trim().into()
}

/// Of the agent's present container.
fn log() -> String {
    sh("cat $(ls -t /var/log/pods/default_rs-*/agent/*.log | head -n 1)")
}

/// Runs perftest in an unprivileged pod.
fn run_job() {
    let version = env!("CARGO_PKG_VERSION");
    sh(&format!(
        "sed s/VERSION/{version}/ {FILES}/job.yaml | kubectl apply -f -"
    ));
    let row = await_success("kubectl get pod/job | grep -E \"Completed|Error\"");
    assert!(row.contains("Completed"), "{row}\n{}", logs());
    sh("kubectl delete pod/job");
}

fn get(path: &str) -> String {
    let answer = TcpStream::connect("127.10.0.2:9847").and_then(|mut stream| {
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

        assert!(
            !has_failed && start.elapsed() < BUILD_LIMIT,
            "{answer}\n{}",
            logs()
        );
        thread::sleep(Duration::from_secs(1));
    }
}

/// `builds` is how often the agent's present container has compiled.
#[track_caller]
fn expect_working(step: &str, builds: usize) {
    await_readiness("200 OK");
    sh("kubectl wait --for=condition=Ready --timeout=30m pods --all");
    let before = module::status().number("registered");
    run_job();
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
        sh("helm install rs /src/packaging/helm/rs-peermem --values /cache/kubernetes/values.yaml");
        start_agent();
        await_readiness("waiting for the GPU Operator");
        let agent = format!("/proc/{}", agents_pid());
        let status = fs::read_to_string(format!("{agent}/status")).unwrap();
        assert_says(&status, &["CapEff:\t0000000000010000", "NoNewPrivs:\t1"]);
        sh(&format!(
            "test ! -e {agent}/root/usr/bin/rustc && ! touch {agent}/root/usr/x"
        ));
        assert_says(&sh("kubectl get pods"), &["0/1"]);
        start_driver_pod("/cache/kubernetes/old");
        await_readiness("waiting for the Network Operator");
        sh("insmod modules/nvidia-current-open-peermem.ko");
        sh("mount --bind ofed /run/mellanox/drivers/usr/src");
        fs::write(OFED_FLAG, "").unwrap();
        await_readiness("driver.rdma.enabled=false");
        unload_by_name(&["nvidia_peermem"]);
        expect_working("the first start", 1);

        // Under the label gpu.deploy.client, the manager evicts the agent. The new pod keeps the
        // loaded driver, and has only its source.
        stop_driver_pod();
        evict_agent();
        sh("mkdir restarted; cp -R /cache/kubernetes/old/usr restarted");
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
        sh("insmod modules/sim_core.ko; insmod modules/rdma_rxe.ko");
        sh("rdma link add rxe0 type rxe netdev nic0");
        assert!(!is_loaded());
        fs::write(OFED_FLAG, "").unwrap();
        expect_working("an OFED restart", 1);

        let pid = agents_pid();
        sh(&format!(
            "busybox kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 1; done"
        ));
        assert!(is_loaded());
        expect_working("the agent's death", 0);

        // libcuda would keep the driver open, and so block its unloading below.
        let gpu = Gpu::new();
        let region = Region::new(2 * MIB).unwrap();
        // A reading may outlast a scrape here.
        let mut metrics = String::new();
        race::wait_until("the metrics are read", || {
            metrics = get("/metrics");
            metrics.contains("200 OK")
        });
        assert_says(
            &metrics,
            &["\nrs_peermem_regions 1\n", "\nrs_peermem_doctor_ok "],
        );
        assert!(
            !metrics.contains("guest") && !metrics.contains("no-device-node"),
            "{metrics}"
        );
        evict_agent();
        assert!(is_loaded());
        drop((region, gpu));

        start_agent();
        expect_working("a stop with a live region", 0);
        sh("helm uninstall rs");
        await_no_agent();
        assert!(!is_loaded());
        unload_by_name(&["nvidia"]);
        sh("insmod modules/nvidia-current-open.ko; insmod modules/nvidia-current-open-peermem.ko");
        perftest::run("ib_write_bw").expect("NVIDIA's client, after the uninstall");
        unload_by_name(&["nvidia_peermem"]);
    }
);
