// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem status`. A scenario in the rig runs it on the real files.

use crate::record;
use crate::tree::{stdout, Tree, GPU, NIC, PROGRAM};
use serde_json::{json, Value};

#[test]
fn the_modules_files_are_summed_up_in_each_form() {
    record!();
    let host = Tree::healthy();
    let status = "version=0.1.0\nruntime=freestanding\nbackends=peer-memory\npins=persistent,\
                  callback\nregions=4\npinned_bytes=5242880\nregistered=9\nshared=7\nfailed=1\\
                  ncause.bar1-full=1\nnewer=key\n";
    host.write("proc/driver/rs_peermem/status", status);
    let regions = "pid=7 uid=1000 comm=a pinned_bytes=65536\npid=8 uid=1000 comm=my\\x20job \
                   address=0x200000 pinned_bytes=2097152\nuid=1000 pid=8 comm=my\\x20job \
                   pinned_bytes=1048576\n";
    host.write("proc/driver/rs_peermem/regions", regions);
    let failure = "time=99999999999 pid=7 uid=1000 comm=a address=0x10 length=2048 outcome=failed \
                   step=pin cause=bar1-full errno=12 # out of BAR1; x=y\n";
    host.write("proc/driver/rs_peermem/failures", failure);

    host.run(&["status"]);
    let found: Value = serde_json::from_slice(&host.run(&["status", "--json"]).stdout).unwrap();
    assert_eq!(
        [
            &found["counters"]["registered"],
            &found["processes"][0]["regions"],
            &found["failures"][0]["errno"]
        ],
        [&json!(9), &json!(2), &json!(12)]
    );
    host.run(&["status", "--prometheus"]);
}

#[test]
fn an_explanation_in_status_ends_with_its_line() {
    record!();
    let host = Tree::healthy();
    host.write(
        "proc/driver/rs_peermem/status",
        "backends=peer-memory # regions=1\nregions=4\n",
    );
    host.write("proc/driver/rs_peermem/regions", "");
    host.write("proc/driver/rs_peermem/failures", "");
    host.run(&["status"]);
    host.expect(&[], 0);
}

#[test]
fn a_module_that_is_not_loaded_is_a_failure_but_for_prometheus() {
    record!();
    for (arguments, status) in [
        (&["status"][..], 1),
        (&["status", "--json"], 1),
        (&["status", "--prometheus"], 0),
    ] {
        let output = Tree::idle().run(arguments);
        assert_eq!(output.status.code(), Some(status));
    }
}

#[test]
fn a_region_that_has_outlived_its_process_is_said_to_be_held_by_a_child() {
    record!();
    let host = Tree::healthy();
    let regions = "pid=7 comm=alive state=mapped\npid=8 comm=gone state=mapped\npid=9 comm=zombie \
                   state=mapped\npid=10 comm=orphan state=orphaned\n";
    host.write("proc/driver/rs_peermem/regions", regions);
    host.write("proc/driver/rs_peermem/failures", "");
    host.write("proc/7/stat", "7 (a) Z) S 1");
    host.write("proc/9/stat", "9 (zombie) Z 1");
    let ended = || {
        let said = stdout(&host.run(&["status"]));
        let lines = said
            .lines()
            .filter_map(|line| line.split_once(" has ended. A child"));
        lines.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ended(), "gone[8] zombie[9]");
    assert_eq!(host.json(&["status"])["processes"][1]["has_ended"], true);

    host.link("proc/self/ns/pid", "pid:[4026532999]");
    assert_eq!(ended(), "");
}

/// A host whose module lists these regions, and no others.
fn with_regions(regions: &[String]) -> Tree {
    let host = Tree::healthy();
    let orphans = regions.iter().filter(|it| it.contains("orphaned")).count();
    let status = format!("regions={}\norphaned={orphans}\n", regions.len());
    host.write("proc/driver/rs_peermem/status", &status);
    host.write("proc/driver/rs_peermem/regions", &regions.join("\n"));
    host.write("proc/driver/rs_peermem/failures", "");
    host
}

fn region(pid: u32, first_mib: u64, mib: u64, more: &str) -> String {
    let (first, bytes) = (first_mib << 20, mib << 20);
    format!(
        "pid={pid} uid=1000 comm=p{pid} state=mapped device={NIC} gpu=GPU-1 memory=a \
         first_page={first:#x} pinned_bytes={bytes} {more}"
    )
}

#[test]
fn processes_are_ranked_by_distinct_bytes_and_the_released_sums_stay() {
    record!();
    let mut regions = vec![region(7, 0, 128, ""); 8];
    regions.extend([
        region(8, 0, 100, "memory=b"),
        region(8, 0, 100, ""),
        region(8, 50, 100, ""),
        region(8, 60, 1, ""),
        region(8, 0, 0, "state=revoked memory=c"),
    ]);
    let host = with_regions(&regions);
    host.write(
        &format!("proc/driver/nvidia/gpus/{GPU}/information"),
        "GPU UUID: \t GPU-1\n",
    );
    let found = host.json(&["status"]);
    let row = |it: &Value| {
        let mib = |key: &str| it[key].as_u64().unwrap() >> 20;
        json!([
            it["pid"],
            mib("distinct_bytes"),
            mib("pinned_bytes"),
            it["gpus"],
            it["nics"]
        ])
    };
    let rows: Value = found["processes"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect();
    assert_eq!(
        rows,
        json!([
            [8, 250, 301, [GPU], ["mlx5_0"]],
            [7, 128, 1024, [GPU], ["mlx5_0"]]
        ])
    );
    assert_eq!(found["gpus"][0]["distinct_bytes"], 378 << 20);
    assert!(found["gpus"][0]["bar1_bytes"].as_u64() > Some(1 << 30));
    assert_eq!(
        host.json(&["status", "--pid", "7"])["processes"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn the_job_or_the_pod_is_found_in_each_layout_of_cgroups() {
    const POD: &str = "0a1b2c3d-0000-4111-8222-333344445555";
    let systemd = POD.replace('-', "_");
    for (cgroup, environment, job, pod) in [
        (
            "0::/system.slice/slurmstepd.scope/job_41/step_0/user/task_0".into(),
            "SLURM_JOB_ID=9\0",
            Some(41),
            None,
        ),
        (
            "9:cpu:/\n4:freezer:/slurm/uid_1000/job_42\n0::/".into(),
            "",
            Some(42),
            None,
        ),
        (
            "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0".into(),
            "A=1\0SLURM_JOB_ID=43\0",
            Some(43),
            None,
        ),
        (
            format!("0::/kubepods/burstable/pod{POD}/abc"),
            "",
            None,
            Some(POD),
        ),
        (
            format!("0::/kubepods.slice/kubepods-pod{systemd}.slice/cri-containerd-abc.scope"),
            "",
            None,
            Some(POD),
        ),
        ("0::/machine.slice/libpod-abc.scope".into(), "", None, None),
    ] {
        let host = with_regions(&[region(7, 0, 1, "")]);
        host.write("proc/7/cgroup", &cgroup);
        host.write("proc/7/environ", environment);
        let process = &host.json(&["status"])["processes"][0];
        assert_eq!(
            [&process["job"], &process["pod"]],
            [&json!(job), &json!(pod)]
        );
    }
}

#[test]
fn an_orphan_stands_out_and_keeps_an_epilog_from_hearing_that_all_is_well() {
    record!();
    let host = with_regions(&[region(7, 0, 1, "state=orphaned")]);
    std::fs::remove_dir_all(host.path("sys/class/infiniband")).unwrap();
    host.run(&["status"]);
    host.run(&["status", "--prometheus"]);
    let epilog = |user| {
        let mut command = std::process::Command::new(PROGRAM);
        command
            .args(["status", "--job=5", "--root"])
            .arg(host.root());
        command
            .env("SLURM_JOB_UID", user)
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!([epilog("1000"), epilog("1001")], [Some(2), Some(0)]);

    // A live process in no job's cgroup: one that is stuck in its exit, and then one that is not.
    host.write("proc/driver/rs_peermem/regions", &region(7, 0, 1, ""));
    host.write("proc/7/status", "Uid:\t1000\t1000\n");
    assert_eq!([epilog("1000"), epilog("")], [Some(2), Some(2)]);
    host.write("proc/7/environ", "A=1\0");
    assert_eq!([epilog("1000"), epilog("")], [Some(2), Some(0)]);
}

#[test]
fn the_gpu_drivers_dma_bufs_are_summed_for_each_nic() {
    let host = Tree::idle();
    let buffer = |size: u64, exporter, devices: &[&str]| {
        let list: String = devices.iter().flat_map(|it| ["\t", it, "\n"]).collect();
        format!(
            "{size:08}\t00000002\t00080007\t00000003\t{exporter}\t00000051\t<none>\n\twrite \
             fence:x y seq 1 signalled\n\tAttached Devices:\n{list}Total 1 devices attached\n\n"
        )
    };
    let buffers = [
        "\nDma-buf Objects:\nsize    \tflags   \tmode    \tcount   \texp_name\tino     \tname\n"
            .into(),
        buffer(4096, "nv_dmabuf", &[NIC, NIC]),
        buffer(8192, "nv_dmabuf", &[NIC]),
        buffer(65536, "i915", &[NIC]),
        buffer(16384, "nv_dmabuf", &[]),
    ];
    host.write("sys/kernel/debug/dma_buf/bufinfo", &buffers.concat());
    assert_eq!(
        host.json(&["status"])["cuda_dma_bufs"],
        json!([{"nic": null, "count": 1, "bytes": 16384}, {"nic": "mlx5_0", "count": 2, "bytes": 12288}])
    );
}
