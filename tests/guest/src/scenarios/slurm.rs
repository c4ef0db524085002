// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of `Documentation/fleet.md`, under a real slurmctld. The nodes share this guest.

use super::fleet::{finish, start_tasks, NO_LIMIT};
use super::preload::assert_says;
use crate::harness::command;
use crate::{module, race};
use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const NODES: usize = 5;
const SETTINGS: &str = "\
ClusterName=rig
SlurmctldHost=guest(127.0.0.1)
SlurmUser=root
StateSaveLocation=/tmp/slurm/state
SlurmctldLogFile=/tmp/slurm/slurmctld.log
SlurmdSpoolDir=/tmp/slurm/%n
SlurmdPidFile=/tmp/slurm/%n.pid
SlurmdLogFile=/tmp/slurm/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskProlog=/tmp/slurm/prolog
MessageTimeout=100
SlurmdTimeout=0
MpiDefault=none
ReturnToService=2
NodeName=n[1-5] NodeHostname=guest NodeAddr=127.0.0.1 Port=[17001-17005]
PartitionName=all Nodes=ALL Default=YES
";

/// Slurm runs `prolog` before each task, with the node's name in `$SLURMD_NODENAME`.
fn start_slurm(prolog: &str) {
    fs::create_dir_all("/tmp/slurm/state").unwrap();
    fs::write("/etc/slurm/slurm.conf", SETTINGS).unwrap();
    fs::write("/etc/slurm/cgroup.conf", "CgroupPlugin=disabled\n").unwrap();
    fs::write("/tmp/slurm/prolog", format!("#!/bin/sh\n{prolog}\n")).unwrap();
    let script = format!(
        "chmod +x /tmp/slurm/prolog; mkdir -p /run/munge; cd /tmp/slurm; mungekey -k key
         munged --force --key-file=$PWD/key --log-file=$PWD/munge.log --seed-file=$PWD/seed
         slurmctld; for node in $(seq {NODES}); do mkdir n$node; slurmd -N n$node; done"
    );
    command("sh", &["-ec", &script]).unwrap();
    race::wait_until("every node is idle", || {
        let idle = command("sinfo", &["--noheader", "--states=idle", "--format=%D"]);
        idle.is_ok_and(|count| count.trim() == NODES.to_string())
    });
}

fn stop_slurm() {
    command("killall", &["--wait", "slurmd", "slurmctld", "munged"]).unwrap();
}

/// Runs the manual's block of shell that has `word`, with `options` added to it. The manual's
/// time limit is for nodes that have their CPUs to themselves, so the job has none here.
fn run_the_manuals(word: &str, options: &str) -> (i32, String) {
    let manual = fs::read_to_string("/src/Documentation/fleet.md").unwrap();
    let mut blocks = manual
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let block = blocks.find(|block| block.contains(word)).unwrap();
    let adapt = |word: &str| match word.split_once('=') {
        Some(("--nodes", _)) => format!("--nodes={NODES}"),
        Some(("--time", _)) => "--time=0".into(),
        _ => word.into(),
    };
    let words: Vec<_> = block.trim().split(' ').map(adapt).collect();
    let script = format!("{} {options}", words.join(" "));
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script])
        .current_dir("/tmp")
        .env_remove("LD_PRELOAD");
    finish(
        shell
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    )
}

/// With an absent or hung task, selftest takes all of its limit, a fifth for each of its phases.
/// This gives each phase as long as a whole run with no fault has taken on this machine.
fn limit_after(healthy_run: Duration) -> String {
    format!("--timeout={}", 5 * (healthy_run.as_secs() + 1))
}

const FAULTS: &str = r#"[ -e /tmp/faults ] || exit 0
case $SLURMD_NODENAME in
n1) kill -9 "$SLURM_TASK_PID" ;;
n4) echo export SIM_CUDA_CORRUPTS=1 ;;
esac"#;

scenarios!(
    fn srun_names_the_node_that_corrupts_data_and_the_one_that_is_absent() {
        module::load();
        start_slurm(FAULTS);
        let start = Instant::now();
        let (status, said) = run_the_manuals("--slurm", &format!("--size=64K {NO_LIMIT}"));
        let limit = limit_after(start.elapsed());
        assert_says(
            &said,
            &["5 nodes: 6 of 6 pairs passed", "Every byte was right"],
        );
        assert_eq!(status, 0, "{said}");

        // The absent node is the one that would have collected the results.
        fs::write("/tmp/faults", "").unwrap();
        let (status, said) = run_the_manuals("--slurm", &format!("--size=64K {limit}"));
        assert_says(
            &said,
            &[
                "suspect n1: it did not report",
                "suspect n4: ",
                "corrupted data",
            ],
        );
        assert!(
            status != 0 && said.matches("suspect").count() == 2,
            "{said}"
        );
        assert!(!said.contains("<->") && !said.contains(" 0 of"), "{said}");
        stop_slurm();
    }

    fn srun_collects_the_snapshots_of_the_nodes_that_are_there() {
        start_slurm(FAULTS);
        fs::write("/tmp/faults", "").unwrap();
        let (status, said) = run_the_manuals("rs-peermem snapshot", "");
        assert_says(&said, &["None of 4 nodes differs"]);
        assert_eq!(status, 0, "{said}");

        module::load();
        command("rs-peermem", &["snapshot", "/tmp/snapshots/n1.tar.gz"]).unwrap();
        let mut compare = Command::new("rs-peermem");
        let said = compare
            .args(["compare", "/tmp/snapshots"])
            .output()
            .unwrap()
            .stdout;
        assert_says(
            &String::from_utf8_lossy(&said),
            &["1 of 5 nodes differ: n1", "not loaded"],
        );
        stop_slurm();
    }

    fn a_task_that_hangs_costs_only_its_own_pairs() {
        let start = Instant::now();
        for (status, said) in start_tasks(4, NO_LIMIT).into_iter().map(finish) {
            assert_eq!(status, 0, "{said}");
        }

        let mut tasks = start_tasks(4, &limit_after(start.elapsed()));
        // By then it listens, so its partners' connections are made and never answered.
        let mut hung = tasks.remove(2);
        race::wait_until("the task listens", || {
            TcpStream::connect("127.0.0.1:18522").is_ok()
        });
        command("busybox", &["kill", "-STOP", &hung.id().to_string()]).unwrap();
        let results: Vec<_> = tasks.into_iter().map(finish).collect();
        hung.kill().unwrap();
        hung.wait().unwrap();
        let (status, said) = &results[0];
        assert_says(
            said,
            &[
                "3 of 6 pairs passed",
                "suspect 127.0.0.3: it did not report",
            ],
        );
        assert!(
            *status == 1 && said.matches("suspect").count() == 1,
            "{said}"
        );
    }
);
