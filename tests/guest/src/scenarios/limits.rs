// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a user can make the kernel hold, with either backend.

use crate::cuda::GpuBuffer;
use crate::harness::command;
use crate::module;
use crate::placed::Region;
use crate::sim::{self, GIB, GPU, MIB, PAGE};
use std::fs;

/// Moves this process to a new cgroup, and returns a reader of what that is charged for.
fn enter_a_cgroup() -> impl Fn() -> u64 {
    const ROOT: &str = "/sys/fs/cgroup";
    command("busybox", &["mount", "-t", "cgroup2", "none", ROOT]).unwrap();
    fs::write(format!("{ROOT}/cgroup.subtree_control"), "+memory").unwrap();
    fs::create_dir(format!("{ROOT}/job")).unwrap();
    fs::write(format!("{ROOT}/job/cgroup.procs"), "0").unwrap();
    || {
        let charged = fs::read_to_string(format!("{ROOT}/job/memory.current"));
        charged.unwrap().trim().parse().unwrap()
    }
}

/// The container is root, in a PID namespace of its own.
pub fn fail_in_a_container(role: &str) {
    let arguments = ["unshare", "-pf", "guest", "child", role];
    command("busybox", &arguments).unwrap();
}

scenarios!(
    /// The kernel charges each CPU's allocations in batches of 256 KiB, so the count is not exact.
    fn a_regions_scatterlist_is_charged_to_its_cgroup() {
        const ENTRY_BYTES: u64 = 32;
        sim::scatter_on_the_bus();
        module::load_persistent();
        let (gpu, charged) = (GpuBuffer::new(GIB), enter_a_cgroup());
        let before = charged();
        let _regions = [(); 12].map(|()| Region::at(gpu.address, gpu.size).unwrap());
        let entries: u64 = module::regions()
            .iter()
            .map(|it| it.number("segments"))
            .sum();
        assert!(
            entries * ENTRY_BYTES > 2 * MIB - PAGE,
            "only {entries} entries"
        );
        let more = charged() - before;
        assert!(
            more + MIB / 2 >= entries * ENTRY_BYTES,
            "{more} bytes for {entries} entries"
        );
    }

    fn a_wild_length_is_refused_before_the_driver_is_asked_for_all_of_it() {
        let gpu = GpuBuffer::new(2 * MIB);
        module::with_each_kind_of_pin(|| {
            for (address, cause) in [(gpu.address, "spans-allocations"), (PAGE, "not-gpu-memory")] {
                let before = sim::count(GPU, "pages_asked");
                Region::at(address, 2048 * GIB).unwrap_err();
                assert_eq!(&module::failures().pop().unwrap()["cause"], cause);
                let asked = (sim::count(GPU, "pages_asked") - before) * PAGE;
                assert!(asked <= 4 * GIB, "the driver was asked for {asked} bytes");
            }
        });
    }

    fn a_containers_failures_do_not_push_out_anothers() {
        module::load();
        fail_in_a_container("fail-once");
        let [kept] = module::failures().try_into().unwrap();
        fail_in_a_container("fail-often");
        fail_in_a_container("fail-in-nested-namespaces");
        let failures = module::failures();
        assert_eq!((failures.len(), &failures[0]["id"]), (32, &kept["id"]));
    }
);
