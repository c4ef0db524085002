// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A container is judged by the devices, the libraries and the capabilities that it has.

use crate::boards::{gpu_of, nic_of};
use crate::record;
use crate::tree::Tree;

/// On a node of four pairs.
fn pod(gpu: u32, nic: u32) -> Tree {
    let host = Tree::healthy().with_pairs(4);
    for index in 0..4 {
        host.append(
            &format!("proc/driver/nvidia/gpus/{}/information", gpu_of(index)),
            &format!("Device Minor: \t {index}\n"),
        );
        host.write(
            &format!("sys/class/infiniband_verbs/uverbs{index}/ibdev"),
            &format!("mlx5_{index}"),
        );
        for address in [gpu_of(index), nic_of(index)] {
            host.set(&address, "numa_node", &(index / 2).to_string());
        }
    }
    for path in [
        "run/secrets/kubernetes.io/token",
        "dev/null",
        "dev/nvidiactl",
        &format!("dev/nvidia{gpu}"),
        &format!("dev/infiniband/uverbs{nic}"),
    ] {
        host.write(path, "");
    }
    host
}

#[test]
fn only_its_own_gpu_and_nic_are_judged() {
    record!();
    let host = pod(3, 3);
    host.take_down("mlx5_0");
    assert!(host.expect(&[], 0).contains("--use_cuda=0"));
    pod(3, 0).expect(&["far-nic", "nccl-needs-setting"], 0);
    pod(0, 0).expect(&[], 0);
    host.take_down("mlx5_3");
    host.expect(&["no-live-port"], 1);
}

#[test]
fn each_library_that_the_image_lacks_is_named() {
    record!();
    let host = pod(0, 0);
    host.write("usr/lib64/libc.so.6", "");
    host.expect(&["library-missing"; 2], 0);
    host.write(
        "etc/ld.so.conf.d/nvidia.conf",
        "/usr/local/nvidia/lib64 # the runtime's\n",
    );
    host.write("usr/local/nvidia/lib64/libcuda.so.1", "");
    host.write("usr/lib64/libibverbs.so.1", "");
    host.expect(&["library-missing"], 0);
    host.write("usr/lib64/libibverbs/libmlx5-rdmav34.so", "");
    host.expect(&[], 0);
}

#[test]
fn ipc_lock_lifts_the_memlock_limit_only_in_the_first_user_namespace() {
    record!();
    let host = pod(0, 0);
    host.write("proc/self/limits", "Max locked memory 65536 65536 bytes\n");
    host.write("proc/self/status", "CapEff:\t00000000a80465fb\n");
    host.write("proc/self/uid_map", "0 0 4294967295\n");
    host.expect(&[], 0);
    host.write("proc/self/uid_map", "0 100000 65536\n");
    host.expect(&["memlock-low"], 0);
}
