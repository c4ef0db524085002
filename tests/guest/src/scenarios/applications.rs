// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Other projects' programs, unedited, with either backend. `matrix/applications.rs` in the rig
//! puts them in `/cache`.

use super::perftest_modes::regions_of;
use crate::harness::{command, setting};
use crate::perftest;
use std::env;
use std::process::{Command, Output, Stdio};

const UCX_PORT: u16 = 13337;
const UCX_ON_SOFT_ROCE: [(&str, &str); 4] = [
    ("UCX_TLS", "rc_verbs,ud_verbs,cuda_copy"),
    ("UCX_NET_DEVICES", "rxe0:1"),
    ("UCX_IB_GID_INDEX", "1"),
    // The check takes the IP version from a field that only Mellanox NICs fill in.
    ("UCX_UD_VERBS_ETH_DGID_CHECK", "n"),
];

/// All that a program printed. It must have succeeded.
#[track_caller]
fn said(output: Output) -> String {
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{}:\n{text}", output.status);
    text
}

fn python(packages: &str, arguments: &str) -> String {
    let mut python = Command::new("python3");
    python
        .args(arguments.split(' '))
        .env("PYTHONPATH", packages);
    said(python.output().unwrap())
}

/// Returns the client's log.
fn ucx_perftest(test: &str, scheme: &str, dma_buf: &str) -> String {
    let command = || {
        let mut command = Command::new("/cache/ucx/prefix/bin/ucx_perftest");
        command
            .args(["-p", &UCX_PORT.to_string()])
            .envs(UCX_ON_SOFT_ROCE)
            .envs([
                // For so slow a NIC, UCX would otherwise copy messages through host memory.
                ("UCX_RNDV_THRESH", "0"),
                // A strong fence reads with a key that only mlx5 has, and here sends the
                // placeholder 0xff.
                ("UCX_FENCE_MODE", "weak"),
                ("UCX_RNDV_SCHEME", scheme),
                ("UCX_CUDA_COPY_DMABUF", dma_buf),
            ]);
        command
    };
    let mut server = command().stdout(Stdio::null()).spawn().unwrap();
    perftest::wait_until_listening(&mut server, UCX_PORT);
    let options = format!("127.9.0.1 -t {test} -m cuda -s 262144 -n 16 -w 2 -O 2");
    let mut client = command();
    client
        .args(options.split(' '))
        .env("UCX_LOG_LEVEL", "debug");
    let log = said(client.output().unwrap());
    assert!(
        server.wait().unwrap().success() && log.contains("Final:"),
        "{log}"
    );
    log
}

scenarios!(
    /// The test compares the bytes. It registers CUDA's own dma-buf, which the module must not
    /// disturb. The other CUDA tests of rdma-core need an mlx5.
    fn pyverbs_passes_rdma_cores_cuda_test() {
        let regions = regions_of(|| {
            let arguments = "/cache/rdma-core/tests/run_tests.py --dev rxe0 --gid 1 --gpu 0 -v \
                             tests.test_cuda_dmabuf";
            let report = python("/cache/cuda-python", arguments);
            assert!(
                report.contains("Ran 1 test") && report.ends_with("\nOK\n"),
                "{report}"
            );
        });
        assert_eq!(regions, [0, 2]);
    }

    fn mooncake_moves_the_right_bytes_between_two_processes() {
        env::set_var("MC_GID_INDEX", "1");
        let routes = match &*setting("BACKEND") {
            "dma-buf" => &[("module", [2, 0]), ("cuda", [0, 2])][..],
            _ => &[("auto", [2, 0])],
        };
        for (route, expected) in routes {
            env::set_var("RS_PEERMEM_ROUTE", route);
            let regions = regions_of(|| {
                let report = python(
                    "/cache/mooncake",
                    "/src/tests/guest/programs/mooncake_peers.py",
                );
                assert!(report.contains("the bytes are right"), "{report}");
            });
            assert_eq!(regions, *expected);
        }
    }

    /// This release looks for a client only in `/sys/kernel/mm/memory_peers`.
    fn nccl_takes_gpu_pointers_only_with_the_module_and_moves_the_right_bytes() {
        env::set_var("NCCL_IB_GID_INDEX", "1");
        env::set_var("NCCL_SOCKET_IFNAME", "nic0");
        env::set_var("NCCL_DEBUG", "WARN");
        let transport = || command("/cache/nccl-transport/nccl-transport", &[]).unwrap();
        assert_eq!(transport(), "rxe0 takes no GPU pointers\n");
        let regions = regions_of(|| {
            let report =
                "rxe0 takes GPU pointers\nreceived 300007 bytes\nflushed\nthe bytes are right\n";
            assert_eq!(transport(), report);
        });
        assert_eq!(regions, [2, 0]);
    }

    /// Its UCX prefers CUDA's own dma-buf. Told not to, it registers by address if it finds a
    /// client.
    fn nixl_moves_the_right_bytes_between_two_processes() {
        for (name, value) in UCX_ON_SOFT_ROCE {
            env::set_var(name, value);
        }
        // The guest's provider must join the wheel's renamed libibverbs, and not load another.
        let link = "ln -sf /cache/nixl/nixl_cu12.libs/libibverbs-* /tmp/libibverbs.so.1";
        command("sh", &["-c", link]).unwrap();
        env::set_var(
            "LD_LIBRARY_PATH",
            "/tmp:/usr/lib/x86_64-linux-gnu/libibverbs",
        );
        let ways = match &*setting("BACKEND") {
            "dma-buf" => &[("try", [false, true])][..],
            _ => &[("try", [false, true]), ("no", [true, false])],
        };
        for (dma_buf, expected) in ways {
            env::set_var("UCX_CUDA_COPY_DMABUF", dma_buf);
            let regions = regions_of(|| {
                let report = python("/cache/nixl", "/src/tests/guest/programs/nixl_peers.py");
                assert!(report.contains("the bytes are right"), "{report}");
            });
            assert_eq!(regions.map(|count| count > 0), *expected);
        }
    }

    /// ucx_perftest has no check of the data. With no client to detect, UCX exports dma-bufs.
    fn ucx_perftest_passes_on_cuda_memory() {
        let detected = "cuda GPUDirect RDMA is detected by checking";
        let has_client = setting("BACKEND") == "peer-memory";
        for (test, scheme) in [
            ("tag_bw", "put_zcopy"),
            ("tag_bw", "get_zcopy"),
            ("ucp_get", "auto"),
            ("ucp_put_bw", "auto"),
        ] {
            let [mapped, exported] = regions_of(|| {
                let log = ucx_perftest(test, scheme, if has_client { "no" } else { "try" });
                assert_eq!(log.contains(detected), has_client, "{log}");
                assert!(log.contains("rxe0: dmabuf is supported"), "{log}");
            });
            assert_eq!([mapped > 0, exported > 0], [has_client, !has_client]);
        }
    }
);
