// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem`, on a host with either backend.

use crate::cuda::GpuBuffer;
use crate::harness::setting;
use crate::sim::{self, BUS, MIB};
use crate::verbs::Nic;
use crate::{module, perftest, race};
use std::process::{Command, Stdio};
use std::{env, fs};

/// Asserts the exit status, and that each of `phrases` is in the output.
#[track_caller]
pub fn expect(arguments: &str, status: i32, phrases: &[&str]) -> String {
    let output = Command::new("rs-peermem")
        .args(arguments.split(' '))
        .env_remove("LD_PRELOAD")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.code() == Some(status) && phrases.iter().all(|it| said.contains(it)),
        "{said}"
    );
    said
}

/// The status and the report of a selftest whose import does not return until the main thread has
/// exited. `None` if the limit of `seconds` ran out before that import.
fn selftest_stuck_in_an_import(seconds: u32) -> Option<(Option<i32>, String)> {
    sim::set(BUS, "pause_at", "imported");
    let mut selftest = Command::new("rs-peermem")
        .args(["selftest", "--size=4096", &format!("--timeout={seconds}")])
        .env_remove("LD_PRELOAD")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let stat = format!("/proc/{}/stat", selftest.id());
    race::wait_until("selftest gives up", || {
        fs::read_to_string(&stat).unwrap().contains(") Z ")
    });
    let was_stuck = sim::count(BUS, "paused") == 1;
    race::wait_until("the import returns", || {
        race::resume();
        selftest.try_wait().unwrap().is_some()
    });
    let output = selftest.wait_with_output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    (was_stuck && said.contains("dma-buf-cuda")).then_some((output.status.code(), said))
}

scenarios!(
    fn selftest_passes_by_each_open_route_and_fails_on_corrupt_data() {
        expect("selftest --nic=none", 2, &["no such RDMA device"]);
        expect("selftest --nic=rxe0:2", 2, &["no such RDMA device or port"]);
        expect("selftest --gpu=ff:1f.7", 2, &["no such GPU"]);
        let routes = "Passed: dma-buf-cuda. Not tried: peer-memory, dma-buf-module.\n";
        expect("selftest --size=4K", 0, &[routes]);
        expect(
            "selftest --size=4K --require=peer-memory",
            1,
            &["no peer-memory client is loaded", routes],
        );
        module::load();
        let route = match &*setting("BACKEND") {
            "dma-buf" => "dma-buf-module  passed",
            _ => "peer-memory     passed",
        };
        let said = expect(
            "selftest --size=70001",
            0,
            &[
                route,
                "dma-buf-cuda    passed",
                "skipped",
                "[3/3]",
                "273.4 KiB unaligned",
            ],
        );
        assert_eq!(module::status().number("registered"), 2, "{said}");
        let report = expect(
            "selftest --size=4K --timeout=30m --gpu=GPU0 --nic=rxe0:1 --json",
            0,
            &[r#""passed": true"#, r#""link_layer": "Ethernet""#],
        );
        let address = report
            .split_once(r#""gpu_pci": ""#)
            .unwrap()
            .1
            .split('"')
            .next()
            .unwrap();
        expect(&format!("selftest --size=1 --gpu={address}"), 0, &["GPU0"]);

        expect(
            "selftest --size=4K --min-bandwidth=400G",
            1,
            &["--min-bandwidth is 400.00 Gb/s"],
        );

        sim::set(BUS, "corrupt", 1);
        let said = expect("selftest --size=70001", 1, &["Some tests failed"]);
        assert_eq!(
            said.matches("write to the GPU corrupted data").count(),
            2,
            "{said}"
        );
    }

    fn selftest_moves_host_memory_on_a_gpu_with_no_gpudirect() {
        env::set_var("SIM_CUDA_INTEGRATED", "1");
        let phrases = [
            "host-memory     passed",
            "273.4 KiB unaligned",
            "this GPU has no GPUDirect RDMA",
        ];
        expect("selftest --size=70001 --require=host-memory", 0, &phrases);
        expect("selftest --size=4K", 1, &["add --require host-memory"]);
        env::set_var("SIM_CUDA_CORRUPTS", "1");
        expect(
            "selftest --size=4K --require=host-memory",
            1,
            &["corrupted data"],
        );
    }

    /// On a slow host a short limit runs out before the import, which shows nothing.
    fn selftest_keeps_to_its_time_limit() {
        let stuck = (0..9)
            .map(|doublings| 1 << doublings)
            .find_map(selftest_stuck_in_an_import);
        let (status, said) = stuck.expect("selftest never reached the import");
        assert!(
            status == Some(1) && said.contains("FAILED: the time limit ran out"),
            "{said}"
        );
    }

    fn status_and_the_doctor_read_the_real_files() {
        expect("status", 1, &["not loaded"]);
        module::load();
        env::set_var("RS_PEERMEM_ROUTE", "module");
        let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
        let _mr = nic.register(gpu.address, gpu.size).unwrap();
        nic.register(gpu.address, 2 * gpu.size).unwrap_err();
        expect(
            "status",
            0,
            &[
                &setting("BACKEND"),
                "guest    1        2 MiB",
                "runs past its end",
            ],
        );
        expect(
            "status --prometheus",
            0,
            &["rs_peermem_pinned_bytes 2097152"],
        );

        // Only its hooks let this soft-RoCE reach the GPU, and the doctor cannot know of them.
        expect("snapshot /rig.tar.gz", 0, &[]);
        let said = expect("doctor", 1, &["nic-unsupported", "rxe0"]);
        let stored = expect("doctor --root /rig.tar.gz", 1, &[]);
        let (page, _time) = stored.split_once("The snapshot was taken at ").unwrap();
        assert_eq!(page, said);
    }

    fn run_lets_ib_write_bw_pass_without_the_module() {
        env::remove_var("LD_PRELOAD");
        perftest::run("ib_write_bw").unwrap_err();
        perftest::run("rs-peermem run -- ib_write_bw").unwrap();
    }
);
