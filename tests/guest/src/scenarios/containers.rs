// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Enroot hook, run as Enroot's manual says that a hook is: in the container's mount namespace,
//! before the change of root, with `ENROOT_PID`, `ENROOT_ROOTFS`, `ENROOT_ENVIRON` and
//! `ENROOT_MOUNTS` set.

use super::preload::assert_says;
use crate::harness::command;
use crate::sim::{self, GPU};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

pub const IMAGE: &str = "/image";
pub const JOB: &str = "verbs-callers libibverbs.so.1";

/// It has the guest's own `/usr`, once a job starts in it.
pub fn new_image() {
    let script = "busybox rm -rf /image; busybox mkdir /image; cd /image
                  busybox mkdir dev etc proc sys usr; busybox cp -a /bin /lib /lib64 .
                  busybox cp -a /etc/libibverbs.d etc";
    command("sh", &["-ec", script]).unwrap();
}

/// `caller` is for the hook's environment, and `own` is the container's.
pub fn enroot(image: &str, caller: &str, own: &str, job: &str) -> Result<String, String> {
    fs::write("/environ", format!("{own}\n")).unwrap();
    let script = format!(
        "busybox mount --bind {image} {image}
         for dir in dev proc sys; do busybox mount --rbind /$dir {image}/$dir; done
         [ {image} != {IMAGE} ] || busybox mount --rbind /usr {IMAGE}/usr
         ENROOT_PID=$$ ENROOT_ROOTFS={image} ENROOT_ENVIRON=/environ ENROOT_MOUNTS=/dev/null \
         {caller} /etc/enroot/hooks.d/60-rs-peermem.sh
         exec busybox chroot {image} /bin/sh -c '{own} {job}'"
    );
    said(Command::new("busybox").args(["unshare", "--mount", "busybox", "sh", "-ec", &script]))
}

/// All that a runtime printed. It does not get the guest's own `LD_PRELOAD`.
pub fn said(runtime: &mut Command) -> Result<String, String> {
    let output = runtime.env_remove("LD_PRELOAD").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    match output.status.success() {
        true => Ok(said),
        false => Err(said),
    }
}

scenarios!(
    fn the_enroot_hook_serves_only_a_job_that_asks() {
        new_image();
        for (caller, own) in [("RS_PEERMEM_PRELOAD=1", ""), ("", "RS_PEERMEM_PRELOAD=Yes")] {
            let before = sim::count(GPU, "exports");
            assert_eq!(
                enroot(IMAGE, caller, own, JOB).unwrap(),
                "libibverbs.so.1\n"
            );
            assert_eq!(sim::count(GPU, "exports"), before + 2);
        }
        for (caller, own) in [("", ""), ("RS_PEERMEM_PRELOAD=0", "RS_PEERMEM_PRELOAD=1")] {
            assert_says(
                &enroot(IMAGE, caller, own, JOB).unwrap_err(),
                &["Bad address"],
            );
        }
        let complaint = enroot(IMAGE, "RS_PEERMEM_PRELOAD=maybe", "", JOB).unwrap_err();
        assert_says(&complaint, &["RS_PEERMEM_PRELOAD is 'maybe'"]);
    }

    fn the_job_and_the_image_keep_their_own_preloads() {
        new_image();
        fs::write("/image/etc/ld.so.preload", "libnvidia-ml.so.1").unwrap();
        let (own, job) = (
            "LD_PRELOAD=libibverbs-mock.so",
            "busybox cat /proc/self/maps",
        );
        let maps = enroot(IMAGE, "RS_PEERMEM_PRELOAD=1", own, job).unwrap();
        assert_says(
            &maps,
            &["libnvidia-ml", "libibverbs-mock", "librs_peermem_preload"],
        );
        assert_eq!(
            fs::read("/image/etc/ld.so.preload").unwrap(),
            b"libnvidia-ml.so.1"
        );
    }

    fn the_hook_follows_no_link_of_the_images() {
        for name in ["etc/ld.so.preload", ".rs-peermem"] {
            new_image();
            symlink("/outside", format!("{IMAGE}/{name}")).unwrap();
            let complaint = enroot(IMAGE, "RS_PEERMEM_PRELOAD=1", "", ":").unwrap_err();
            assert_says(
                &complaint,
                &[&format!("cannot use /{name} as a mount point")],
            );
            assert!(!fs::exists("/outside").unwrap() && !fs::exists("/image/outside").unwrap());
        }
        new_image();
        fs::remove_dir_all("/image/etc").unwrap();
        symlink("/dev", "/image/etc").unwrap();
        let complaint = enroot(IMAGE, "RS_PEERMEM_PRELOAD=1", "", ":").unwrap_err();
        assert_says(
            &complaint,
            &["cannot use /etc/ld.so.preload as a mount point"],
        );
        assert!(!fs::exists("/dev/ld.so.preload").unwrap());
    }
);
