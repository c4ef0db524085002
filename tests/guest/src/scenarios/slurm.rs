// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of `Documentation/clusters.md`, under a real slurmctld. The nodes share this guest.

use super::fleet::{finish, start_task, start_tasks, NO_LIMIT};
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
WaitTime=1
NodeName=n[1-5] NodeHostname=guest NodeAddr=127.0.0.1 Port=[17001-17005]
PartitionName=all Nodes=ALL Default=YES
";

/// Slurm runs `prolog` before each task, with the node's name in `$SLURMD_NODENAME`.
fn start_slurm(prolog: &str, more_settings: &str) {
    fs::create_dir_all("/tmp/slurm/state").unwrap();
    fs::write("/etc/slurm/slurm.conf", [SETTINGS, more_settings].concat()).unwrap();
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
    let manual = fs::read_to_string("/src/Documentation/clusters.md").unwrap();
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
n3) [ ! -e /tmp/slow ] || { until ls /tmp/snapshots.*/n2.tar.gz; do sleep 1; done; sleep 10; } ;;
n4) echo export SIM_CUDA_CORRUPTS=1 ;;
esac"#;

scenarios!(
    fn srun_names_the_node_that_corrupts_data_and_the_one_that_is_absent() {
        module::load();
        start_slurm(FAULTS, "");
        let start = Instant::now();
        let (status, said) = run_the_manuals("--slurm", &format!("--size=64K {NO_LIMIT}"));
        let limit = limit_after(start.elapsed());
        assert_says(
            &said,
            &[
                "5 nodes: 6 of 6 pairs passed",
                "Passed: host-memory, peer-memory",
            ],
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
        start_slurm(FAULTS, "");
        fs::write("/tmp/faults", "").unwrap();
        // One node is absent, and one writes long after Slurm's `WaitTime`.
        fs::write("/tmp/slow", "").unwrap();
        let options = "--ignore=nic-unsupported";
        let (status, said) = run_the_manuals("rs-peermem snapshot", options);
        assert_says(
            &said,
            &["among the 4 that", "1 of 5 nodes have no snapshot"],
        );
        assert_eq!(status, 2, "{said}");

        fs::remove_file("/tmp/faults").unwrap();
        let (status, said) = run_the_manuals("rs-peermem snapshot", options);
        assert_says(&said, &["None of 5 nodes differs"]);
        assert_eq!(status, 0, "{said}");
        stop_slurm();
    }

    fn the_health_check_drains_and_resumes_only_what_is_its_own() {
        // The doctor cannot know that this soft-RoCE reaches the GPU, so it is given snapshots.
        let program = "/tmp/slurm/health-check";
        let script = fs::read_to_string("/src/packaging/monitoring/slurm-health-check").unwrap();
        fs::create_dir_all("/tmp/slurm").unwrap();
        fs::write(
            "/tmp/slurm/shipped",
            script.replace("/usr/bin/rs-peermem", "/tmp/slurm/rs-peermem"),
        )
        .unwrap();
        let wrapper = "#!/bin/sh\n[ $SLURMD_NODENAME = n1 ] || exit\n\
                       sh /tmp/slurm/shipped --root /tmp/host\necho >>/tmp/checks\n";
        fs::write(program, wrapper).unwrap();
        command(
            "sh",
            &[
                "-ec",
                "chmod +x $0; ln -s $(command -v rs-peermem) /tmp/slurm/",
                program,
            ],
        )
        .unwrap();
        let become_host = |name: &str| {
            drop(
                command(
                    "ln",
                    &[
                        "-sf",
                        &format!("/src/tests/snapshots/{name}.tar.gz"),
                        "/tmp/host",
                    ],
                )
                .unwrap(),
            )
        };
        // The second of two checks began after the change.
        let reason_after_a_check = || {
            fs::write("/tmp/checks", "").unwrap();
            race::wait_until("slurmd has run two checks", || {
                fs::read("/tmp/checks").unwrap().len() >= 2
            });
            command("sinfo", &["--noheader", "--nodes=n1", "--format=%T %E"])
                .unwrap()
                .replace('*', "")
        };
        become_host("missing");
        start_slurm(
            "",
            &format!("HealthCheckProgram={program}\nHealthCheckInterval=5\n"),
        );
        assert_eq!(reason_after_a_check(), "idle none\n");
        // Slurm leaves the reason on a resumed node, which must be drained again all the same.
        for _ in 0..2 {
            become_host("h200-vm");
            assert_says(
                &reason_after_a_check(),
                &["drained rs-peermem: no-rdma-device: "],
            );
            become_host("tree-eight-pairs");
            assert!(reason_after_a_check().starts_with("idle "));
        }

        command(
            "scontrol",
            &["update", "NodeName=n1", "State=DRAIN", "Reason=fan 3"],
        )
        .unwrap();
        for host in ["h200-vm", "tree-eight-pairs"] {
            become_host(host);
            assert_eq!(reason_after_a_check(), "drained fan 3\n");
        }
        command("scontrol", &["update", "NodeName=n1", "State=RESUME"]).unwrap();
        fs::remove_file("/tmp/slurm/rs-peermem").unwrap();
        become_host("h200-vm");
        assert!(reason_after_a_check().starts_with("idle "));
        stop_slurm();
    }

    fn late_and_absent_tasks_give_one_report_that_names_only_the_absent() {
        let start = Instant::now();
        for (status, said) in start_tasks(10, NO_LIMIT).into_iter().map(finish) {
            assert_eq!(status, 0, "{said}");
        }
        let healthy_run = start.elapsed();
        let limit = limit_after(healthy_run);

        let tasks: Vec<_> = (6..16).map(|index| start_task(index, 16, &limit)).collect();
        let mut results = tasks.into_iter().map(finish);
        let (status, said) = results.next().unwrap();
        assert_says(&said, &["suspect 127.0.0.[1-6]: it did not report"]);
        assert!(
            status == 1 && said.matches("127.0.0.").count() == 1,
            "{said}"
        );
        results.for_each(|result| assert_eq!(result, (0, String::new())));

        // The first node misses the first round.
        let others: Vec<_> = (1..4).map(|index| start_task(index, 4, &limit)).collect();
        std::thread::sleep((healthy_run + Duration::from_secs(1)) * 8 / 5);
        let (status, said) = finish(start_task(0, 4, &limit));
        assert_says(&said, &["4 nodes: ", "did not meet in time"]);
        assert!(status == 0 && !said.contains("127.0.0."), "{said}");
        others
            .into_iter()
            .map(finish)
            .for_each(|result| assert_eq!(result, (0, String::new())));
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
