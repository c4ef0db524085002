// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Jobs in Podman, with the options that `Documentation/containers.md` gives.
//! `matrix/containers.rs` in the rig puts two of the images in `/cache`.

use super::containers::{enroot, new_image, said, IMAGE, JOB};
use super::perftest_modes::regions_of;
use super::preload::assert_says;
use crate::harness::command;
use std::fs;
use std::process::Command;

const CDI: &str = "--device rs-peermem/gpudirect=preload";
const MOUNT: &str = "--volume /usr/lib/rs-peermem:/opt/rs-peermem:ro";
const WRAPPER: &str = "/opt/rs-peermem/with-preload";
const HARDWARE: &str =
    "--volume /usr:/usr:ro --device /dev/infiniband --device /dev/sim_gpu --ulimit memlock=-1";

fn podman(options: &str, image: &str, job: &str) -> Result<String, String> {
    // An initramfs cannot be the old root of pivot_root.
    let settings = "[engine]\nno_pivot_root = true\nevents_logger = 'none'\n\
                    cgroup_manager = 'cgroupfs'\n";
    fs::write("/etc/containers/containers.conf", settings).unwrap();
    let script = format!(
        "mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
         exec podman --storage-driver vfs run --rm --network host --cgroups disabled \
         {options} --rootfs {image} {job}"
    );
    said(Command::new("sh").args(["-ec", &script]))
}

fn with_hardware(options: &str, job: &str) -> Result<String, String> {
    podman(&format!("{HARDWARE} {options}"), IMAGE, job)
}

scenarios!(
    fn a_podman_job_that_asks_writes_gpu_memory() {
        new_image();
        assert_says(&with_hardware("", JOB).unwrap_err(), &["Bad address"]);
        let module = "--device rs-peermem/gpudirect=module --env RS_PEERMEM_ROUTE=module";
        for (options, job, expected) in [
            (format!("{CDI} --user 1000"), JOB.into(), [0, 2]),
            (format!("{CDI} {module}"), JOB.into(), [2, 0]),
            (
                format!("{MOUNT} --read-only"),
                format!("{WRAPPER} {JOB}"),
                [0, 2],
            ),
        ] {
            new_image();
            let regions = regions_of(|| {
                assert_says(
                    &with_hardware(&options, &job).unwrap(),
                    &["libibverbs.so.1\n"],
                );
            });
            assert_eq!(regions, expected, "{options}");
        }
    }

    fn a_podman_job_keeps_its_own_preloads() {
        new_image();
        for (options, wrapper) in [(CDI, ""), (MOUNT, WRAPPER)] {
            let options = format!("{options} --env LD_PRELOAD=libnvidia-ml.so.1");
            let maps = with_hardware(&options, &format!("{wrapper} busybox cat /proc/self/maps"));
            assert_says(&maps.unwrap(), &["libnvidia-ml", "librs_peermem_preload"]);
        }
    }

    fn an_image_that_cannot_load_the_library_still_runs() {
        for (name, reason) in [("musl", "has no glibc"), ("old-glibc", "glibc is too old")] {
            let image = format!("/image-{name}");
            let script = format!("cp -a /cache{image} /; cd {image}; mkdir -p dev etc proc sys");
            command("sh", &["-ec", &script]).unwrap();
            let (job, ran) = ("/bin/sh -c 'echo ran with [$LD_PRELOAD]'", "ran with []");
            let without = "the job runs without the preload library";

            assert_says(&podman(CDI, &image, job).unwrap(), &[ran]);
            let wrapped = podman(MOUNT, &image, &format!("{WRAPPER} {job}"));
            assert_says(&wrapped.unwrap(), &[ran, without]);
            let hooked = enroot(&image, "RS_PEERMEM_PRELOAD=1", "", "echo ran");
            assert_says(&hooked.unwrap(), &["ran\n", without, reason]);
        }
    }
);
