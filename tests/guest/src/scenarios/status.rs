// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem status`, over the kernel's real files and RDMA netlink, with either backend.

use super::command::expect;
use super::preload::ROUTE;
use crate::child::in_role;
use crate::cuda::GpuBuffer;
use crate::harness::command;
use crate::placed::{Gpu, Region, ADDRESS};
use crate::sim::MIB;
use crate::verbs::Nic;
use crate::{module, process};
use std::process::Stdio;
use std::{env, fs, thread};

/// Mounts a file system until this is dropped.
struct Mount(&'static str);

impl Mount {
    fn new(kind: &str, dir: &'static str) -> Self {
        fs::create_dir_all(dir).unwrap();
        command("busybox", &["mount", "-t", kind, "none", dir]).unwrap();
        Self(dir)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        command("busybox", &["umount", self.0]).unwrap();
    }
}

fn enter_cgroup(path: &str) {
    fs::create_dir_all(format!("/cgroups/{path}")).unwrap();
    fs::write(format!("/cgroups/{path}/cgroup.procs"), "0").unwrap();
}

/// What `status` prints, with one space between words.
fn words(arguments: &str, status: i32) -> String {
    let said = expect(arguments, status, &[]);
    said.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_has(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
}

scenarios!(
    fn a_buffer_counts_once_until_its_address_has_other_memory() {
        module::load_persistent();
        let (gpu, pid) = (Gpu::new(), std::process::id());
        let mut regions = Vec::from([(); 8].map(|()| Region::new(128 * MIB).unwrap()));
        regions.push(Region::at(ADDRESS + 120 * MIB, 10 * MIB).unwrap());
        let said = words("status", 0);
        assert_has(&said, "GPU DISTINCT BAR1 0000:00:04.0 130 MiB 16 GiB");
        assert_has(
            &said,
            &format!("{pid} 0 guest 9 130 MiB 0000:00:04.0 0000:00:05.0"),
        );

        gpu.reallocate();
        regions.push(Region::new(128 * MIB).unwrap());
        let metric = format!("gpu_distinct_bytes{{gpu=\"0000:00:04.0\"}} {}\n", 258 * MIB);
        expect(
            "status --prometheus",
            0,
            &[&metric, "rs_peermem_orphaned_regions 0\n"],
        );
    }

    fn without_the_module_it_shows_mrs_and_cudas_dma_bufs_and_what_it_cannot_know() {
        let (nic, gpu, pid) = (Nic::open(), GpuBuffer::new(64 * MIB), std::process::id());
        let buffer = gpu.export();
        let _mr = nic.register_dma_buf(&buffer, gpu.address, gpu.size);
        let said = words("status", 1);
        assert_has(&said, &format!("{pid} guest rxe0 1 64 MiB"));
        assert_has(&said, "Not known: CUDA's own dma-bufs");
        expect("status --json", 1, &[r#""cuda_dma_bufs": null"#]);

        thread::scope(|scope| {
            scope.spawn(|| {
                let _mr = nic.register_dma_buf(&buffer, gpu.address, MIB);
                assert_has(
                    &words(&format!("status --pid {pid}"), 1),
                    "guest rxe0 2 65 MiB",
                );
            });
        });

        let _debugfs = Mount::new("debugfs", "/sys/kernel/debug");
        assert_has(
            &words("status", 1),
            "CUDA'S DMA-BUFS BYTES 0000:00:05.0 1 64 MiB",
        );
        let in_a_container = "busybox unshare -pf --mount-proc rs-peermem status; true";
        let said = command("sh", &["-c", in_a_container]).unwrap();
        assert!(!said.contains("rxe0") && !said.contains("MiB"), "{said}");
    }

    fn an_epilog_learns_that_a_child_still_holds_its_dead_parents_regions() {
        module::load_persistent();
        env::set_var(ROUTE, "module");
        let _cgroups = Mount::new("cgroup2", "/cgroups");
        // SAFETY: This only makes the orphan our child, so that it can be waited for.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) }, 0);
        enter_cgroup("slurmstepd.scope/job_77/step_0");
        let mut parent = in_role("fork").stdin(Stdio::piped()).spawn().unwrap();
        enter_cgroup("");
        let heirs_input = parent.stdin.take();
        assert!(parent.wait().unwrap().success());
        let heir =
            fs::read_to_string("/cgroups/slurmstepd.scope/job_77/step_0/cgroup.procs").unwrap();
        let heir = heir.trim();

        let held = format!(
            "guest[{}] has ended. Its regions are still held by guest[{heir}].",
            parent.id()
        );
        expect(
            "status --job 77",
            1,
            &[&held, "job 77", "Job 77 still holds"],
        );
        expect(&format!("status --pid {heir}"), 0, &[&held]);
        assert!(!expect("status --job 78", 0, &["Job 78 holds no"]).contains("guest"));
        process::as_user(1000, || expect("status --job 77", 2, &["cannot be told"]));

        drop(heirs_input);
        // SAFETY: The status may be null.
        assert!(unsafe { libc::wait(std::ptr::null_mut()) } > 0);
        expect("status --job 77", 0, &["Job 77 holds no"]);
    }
);
