// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--expect`, and which lost devices `--ignore` excuses.

use crate::boards::{behind_switch, gpu_of, in_domain, nic_of};
use crate::fleet::{lose_gpu, lose_nic, node, Fleet};
use crate::record;
use crate::tree::Tree;

#[test]
fn an_ignored_device_may_have_gone_and_its_number_hides_no_other() {
    record!();
    let (good, host) = (
        Fleet::of(&Tree::healthy().with_pairs(8), 1),
        Tree::healthy().with_pairs(8),
    );
    let baseline = format!("--baseline={}", good.path("gpu000").display());
    let status = |options: &[&str]| {
        host.run(&[&["doctor", "--brief", "--fail-on=error"], options].concat())
            .status
            .code()
            .unwrap()
    };
    lose_gpu(&host, 3);
    lose_nic(&host, 5);
    for known in [&*baseline, "--expect=gpus=8,nics=8"] {
        assert_eq!(status(&[known, "--ignore=GPU3"]), 1);
        assert_eq!(status(&[known, "--ignore=GPU3,mlx5_9"]), 1);
        assert_eq!(status(&[known, "--ignore=GPU3,mlx5_5"]), 0);
        assert_eq!(
            status(&[known, "--ignore", &gpu_of(3), "--ignore", &nic_of(5)]),
            0
        );
    }
    // This is now the fourth.
    host.unbind(&gpu_of(4));
    for known in [&*baseline, "--expect=gpus=8,nics=8", "--for-node"] {
        assert_eq!(status(&[known, "--ignore=GPU3,mlx5_5"]), 1);
    }
}

#[test]
fn under_expect_an_absent_name_excuses_only_its_own_device() {
    record!();
    let status = |host: &Tree, expected, ignored: &str| {
        let options = [
            "doctor", "--brief", "--expect", expected, "--ignore", ignored,
        ];
        host.run(&options).status.code().unwrap()
    };
    for lost in [0, 2, 3] {
        let host = node();
        lose_gpu(&host, lost);
        for named in 0..4 {
            for name in [format!("GPU{named}"), gpu_of(named)] {
                assert_eq!(status(&host, "gpus=4", &name), i32::from(named != lost));
            }
        }
        assert_eq!(status(&host, "gpus=4", "ff:00.0"), 1);

        let host = node();
        lose_nic(&host, lost);
        assert_eq!(status(&host, "nics=4", &nic_of(lost)), 0);
        assert_eq!(status(&host, "nics=4", &format!("MLX5_{lost}")), 0);
        assert_eq!(status(&host, "nics=4", "ff:00.0,mlx5_4,ib0,GPU9"), 1);
    }

    let host = node();
    lose_gpu(&host, 0);
    lose_gpu(&host, 2);
    let names = [
        "GPU0,GPU2",
        "GPU0,GPU1",
        "GPU0,GPU0",
        &format!("GPU0,{}", gpu_of(0)),
    ];
    assert_eq!(names.map(|it| status(&host, "gpus=4", it)), [0, 1, 1, 1]);

    // With its NIC gone too, nothing shows where the GPU was.
    let host = node();
    lose_gpu(&host, 1);
    lose_nic(&host, 1);
    assert_eq!(status(&host, "gpus=4", "GPU3"), 1);
    assert_eq!(status(&host, "gpus=3", "GPU1"), 0);
    host.run(&["doctor", "--expect=gpus=4", "--ignore=GPU1"]);
}

#[test]
fn a_gpus_number_hides_nothing_on_a_host_that_has_lost_half_of_them() {
    record!();
    let host = Tree::healthy().with_pairs(8);
    (0..4).for_each(|switch| lose_gpu(&host, switch));
    host.unbind(&gpu_of(7));
    let output = host.run(&["doctor", "--brief", "--fail-on=error", "--ignore=GPU3"]);
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn under_expect_no_loss_is_excused_unless_the_devices_come_in_like_pairs() {
    record!();
    let status = |host: &Tree, options: [&str; 2]| {
        let output = host.run(&["doctor", "--brief", options[0], options[1]]);
        output.status.code().unwrap()
    };
    // Two GPUs and two NICs under each switch.
    let host = Tree::healthy().with_pairs(2);
    host.gpu_at(&behind_switch(0, 2), 0x2330, "NVIDIA H100");
    host.nic_under(0, 3, "mlx5_2");
    host.nic_under(1, 3, "mlx5_3");
    lose_gpu(&host, 1);
    let ignore = format!("--ignore=GPU2,{}", gpu_of(1));
    assert_eq!(status(&host, ["--expect=gpus=4", &ignore]), 1);

    // A card for storage is alone, where GPU3 could have been.
    let host = node();
    host.nic_under(4, 0, "mlx5_4");
    lose_gpu(&host, 1);
    assert_eq!(status(&host, ["--expect=gpus=4", "--ignore=GPU3"]), 1);
    lose_nic(&host, 1);
    assert_eq!(status(&host, ["--expect=gpus=4", "--ignore=GPU3"]), 1);
}

#[test]
fn a_lowered_expectation_does_not_make_the_gpus_numbers_sure() {
    record!();
    let host = Tree::healthy().with_pairs(8);
    lose_gpu(&host, 3);
    host.unbind(&gpu_of(4));
    let output = host.run(&["doctor", "--brief", "--expect=gpus=7", "--ignore=GPU3"]);
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn expect_counts_the_devices_that_work_and_no_nic_for_storage() {
    record!();
    let host = node();
    host.add_management_nic(&in_domain(1), "mlx5_8");
    host.nic_at(&in_domain(2), "mlx5_9");
    let status = |expected| {
        host.run(&["doctor", "--brief", "--expect", expected])
            .status
            .code()
            .unwrap()
    };
    for sound in [
        "gpus=4,nics=4",
        "GPUs=4, NICs=4@400",
        "rate=400Gb/s",
        "nics=4,rate=50GB/s",
    ] {
        assert_eq!(status(sound), 0);
    }
    assert_eq!(["gpus=5", "nics=5", "nics=4@800G"].map(status), [1; 3]);
    assert_eq!(
        ["gpus", "gpus=many", "cpus=4", "rate=fast"].map(status),
        [2; 4]
    );
    host.take_down("mlx5_1");
    assert_eq!(status("nics=4"), 1);
    lose_nic(&host, 1);
    assert_eq!(status("nics=4"), 1);
    host.run(&["doctor", "--expect", "gpus=2,nics=4"]);
    host.spoil("sys/bus/pci/devices");
    assert_eq!(status("gpus=4"), 2);
}

#[test]
fn ignoring_one_device_excuses_no_other() {
    record!();
    let (fleet, host) = (Fleet::of(&node(), 3), node());
    lose_gpu(&host, 1);
    fleet.add(&host, ["odd"]);
    let status = |gpu| fleet.compare(&["--ignore", gpu]).status.code().unwrap();
    assert_eq!(["GPU1", "GPU2", "GPU3"].map(status), [0, 1, 1]);

    let host = node();
    host.take_down("mlx5_2");
    for options in [
        ["--expect=nics=4", "--ignore=ff:00.0"],
        ["--expect=rate=400", "--ignore=ib0"],
    ] {
        assert_eq!(
            host.run(&["doctor", "--brief", options[0], options[1]])
                .status
                .code(),
            Some(1)
        );
    }
}
