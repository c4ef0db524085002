// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem selftest` between nodes, which are processes that share this guest's GPU and NIC.

use super::preload::assert_says;
use crate::cuda::GpuBuffer;
use crate::sim::{self, BUS, MIB};
use crate::verbs::Nic;
use crate::{bytes, race};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

const CAP_IPC_LOCK: libc::c_ulong = 14;
/// For a selftest with no absent or hung task, which ends as soon as it is done.
pub const NO_LIMIT: &str = "--timeout=2h";

pub fn selftest(options: &str) -> Command {
    selftest_within(NO_LIMIT, options)
}

fn selftest_within(limit: &str, options: &str) -> Command {
    let mut command = Command::new("rs-peermem");
    command
        .args(["selftest", "--size=70001", limit])
        .args(options.split_whitespace());
    command
        .env_remove("LD_PRELOAD")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn finish(child: Child) -> (i32, String) {
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.code().unwrap_or(-1), said)
}

/// Both sides must exit with `status`, and say each of `phrases`.
#[track_caller]
pub fn expect_of_both(caller: &mut Command, status: i32, phrases: &[&str]) {
    let caller = caller.args(["--connect", "127.0.0.1"]).spawn().unwrap();
    for (found, said) in [selftest("--listen").spawn().unwrap(), caller].map(finish) {
        assert_eq!(found, status, "{said}");
        assert_says(&said, phrases);
    }
}

/// One of `count` tasks, with the variables that srun would set.
pub fn start_task(index: usize, count: usize, limit: &str) -> Child {
    let variables = [
        ("SLURM_JOB_ID", "7".into()),
        ("SLURM_STEP_ID", "0".into()),
        ("SLURM_STEP_NODELIST", format!("127.0.0.[1-{count}]")),
        ("SLURM_STEP_NUM_TASKS", count.to_string()),
        ("SLURM_NODEID", index.to_string()),
    ];
    selftest_within(limit, "--slurm")
        .envs(variables)
        .spawn()
        .unwrap()
}

pub fn start_tasks(count: usize, limit: &str) -> Vec<Child> {
    (0..count)
        .map(|index| start_task(index, count, limit))
        .collect()
}

fn number_after(key: &str, message: &str) -> u64 {
    let rest = message.split_once(&format!("\"{key}\":")).expect(message).1;
    rest.split([',', '}']).next().unwrap().parse().unwrap()
}

scenarios!(
    fn two_nodes_tell_a_slow_fabric_from_a_bad_gpu_path() {
        let slow = [
            "host-memory     FAILED in the fabric",
            "--min-bandwidth is 400.00 Gb/s",
        ];
        expect_of_both(&mut selftest("--min-bandwidth=400Gb/s"), 1, &slow);
        sim::set(BUS, "corrupt", 1);
        let corrupt = [
            "host-memory     passed",
            "FAILED in the GPU path",
            "corrupted data",
        ];
        expect_of_both(&mut selftest(""), 1, &corrupt);
    }

    fn a_low_memlock_limit_is_named_and_the_fabric_is_not_blamed() {
        let mut caller = selftest("");
        // SAFETY: The closure only makes system calls.
        unsafe {
            caller.pre_exec(|| {
                let limit = libc::rlimit {
                    rlim_cur: 65_536,
                    rlim_max: 65_536,
                };
                libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit);
                libc::prctl(libc::PR_CAPBSET_DROP, CAP_IPC_LOCK);
                Ok(())
            });
        }
        let phrases = ["ulimit -l is 64 KiB", "Some tests could not run"];
        let (status, said) = finish(caller.spawn().unwrap());
        assert_says(&said, &phrases);
        assert!(status == 2 && !said.contains("FAILED"), "{said}");
        expect_of_both(&mut caller, 2, &phrases);
    }

    fn a_listener_exposes_only_cleared_memory_and_ends_with_its_peer() {
        let secret = bytes::noise(2 * MIB);
        GpuBuffer::new(2 * MIB).write(0, &secret);
        assert!(
            GpuBuffer::new(2 * MIB).read(0, 4096) == secret[..4096],
            "the GPU clears memory"
        );

        let listener = selftest("--listen").spawn().unwrap();
        let mut stream = None;
        race::wait_until("selftest listens", || {
            stream = TcpStream::connect("127.0.0.1:18520").ok();
            stream.is_some()
        });
        let mut stream = stream.unwrap();
        let mut lines = BufReader::new(stream.try_clone().unwrap())
            .lines()
            .map(Result::unwrap);
        let mut send = |message: &str| writeln!(stream, "{message}").unwrap();
        send(concat!(
            r#"{"rs-peermem-selftest":""#,
            env!("CARGO_PKG_VERSION"),
            r#""}"#
        ));
        send(r#"{"Ok":[1,4096]}"#);
        send(&lines.nth(2).unwrap());
        // Host memory and peer memory are declined, which leaves CUDA's dma-buf.
        (0..2).for_each(|_| send(r#"{"Err":{"skip":{"reason":"not wanted"}}}"#));
        let (nic, endpoint) = (Nic::unconnected(), lines.nth(2).unwrap());
        let qp = number_after("qp", &endpoint);
        nic.connect(qp as u32);
        send(&endpoint.replace(
            &format!("\"qp\":{qp}"),
            &format!("\"qp\":{}", nic.qp_number()),
        ));
        let region = lines.next().unwrap();
        let (rkey, address) = (
            number_after("rkey", &region),
            number_after("address", &region),
        );
        assert!(nic.read_by_key(rkey as u32, address, 4096) == [0; 4096]);

        drop((lines, stream));
        let (status, said) = finish(listener);
        assert_eq!(status, 1, "{said}");
        assert_says(&said, &["the peer has stopped answering"]);
    }

    fn three_tasks_test_each_pair_and_one_reports() {
        let mut results = start_tasks(3, NO_LIMIT).into_iter().map(finish);
        let (status, said) = results.next().unwrap();
        assert_says(&said, &["3 nodes: 3 of 3 pairs passed", "Round 3 of 3"]);
        assert_eq!(status, 0);
        results.for_each(|result| assert_eq!(result, (0, String::new())));
    }
);
