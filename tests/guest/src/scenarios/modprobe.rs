// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The modprobe rules and the boot unit's command, with the real kmod and Debian's real rules.
//!
//! Three machines run these: with the drop-in, with `DROP_IN=no`, and with the dma-buf backend.

use super::preload::assert_says;
use crate::cuda::GpuBuffer;
use crate::harness::{command, setting};
use crate::module::{self, PROC};
use crate::sim::{self, MIB};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

const SETUP: &str = "/usr/libexec/rs-peermem/setup";

#[derive(Debug, PartialEq)]
enum Loaded {
    Ours,
    Nvidias,
    Neither,
}

fn loaded() -> Loaded {
    match (
        Path::new(PROC).exists(),
        Path::new("/sys/module/nvidia_peermem").exists(),
    ) {
        (true, _) => Loaded::Ours,
        (false, true) => Loaded::Nvidias,
        (false, false) => Loaded::Neither,
    }
}

fn is_drop_in() -> bool {
    setting("MODULE_NAME") == "nvidia_peermem"
}

fn has_a_core() -> bool {
    setting("BACKEND") == "peer-memory"
}

fn sh(script: &str) -> Result<String, String> {
    command("sh", &["-ec", script])
}

#[track_caller]
fn assert_fails(script: &str, phrases: &[&str]) {
    let complaint = sh(script).unwrap_err();
    assert!(
        phrases.iter().all(|phrase| complaint.contains(phrase)),
        "{complaint}"
    );
}

/// The rules in force, and the modules as a scenario has moved them, until this is dropped.
struct Installation {
    moved: Vec<(PathBuf, PathBuf)>,
}

impl Installation {
    fn as_on_debian() -> Self {
        sh("busybox cp /rules/* /etc/modprobe.d").unwrap();
        Self { moved: Vec::new() }
    }

    /// With NVIDIA's own names for its files, and no rules of the driver's.
    fn as_upstream() -> Self {
        let mut installation = Self::as_on_debian();
        fs::remove_file("/etc/modprobe.d/nvidia.conf").unwrap();
        installation.rename("nvidia-current-open.ko", "nvidia.ko");
        if has_a_core() {
            installation.rename("nvidia-current-open-peermem.ko", "nvidia-peermem.ko");
        }
        installation
    }

    fn rename(&mut self, from: &str, to: &str) {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let dir = PathBuf::from(format!("/lib/modules/{}/updates/dkms", release.trim()));
        fs::rename(dir.join(from), dir.join(to)).unwrap();
        self.moved.push((dir.join(from), dir.join(to)));
        sh("depmod").unwrap();
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        for (from, to) in self.moved.iter().rev() {
            fs::rename(to, from).unwrap();
        }
        let restore = "busybox rm -f /etc/modprobe.d/* /etc/rs-peermem.conf; depmod
                       rmmod nvidia_peermem || true";
        sh(&format!("{restore}; modprobe nvidia-current-open")).unwrap();
    }
}

fn in_each_layout(check: impl Fn(&mut Installation)) {
    check(&mut Installation::as_on_debian());
    check(&mut Installation::as_upstream());
}

/// `modprobe nvidia-peermem` does what it would have done without rs_peermem.
fn assert_nvidias_name_is_nvidias() {
    if !has_a_core() {
        return assert_fails("modprobe nvidia-peermem", &["peermem not found"]);
    }
    sh("modprobe nvidia-peermem peerdirect_support=1").unwrap();
    assert_eq!(loaded(), Loaded::Nvidias);
    let parameter = fs::read_to_string("/sys/module/nvidia_peermem/parameters/peerdirect_support");
    assert_eq!(parameter.unwrap(), "1\n");
    sh("modprobe -r nvidia-peermem").unwrap();
    assert_eq!(loaded(), Loaded::Neither);
}

/// The default of `persistent_api_support` with the rig's driver, and its other value.
fn default_and_other() -> (&'static str, &'static str) {
    match &*setting("BACKEND") {
        "dma-buf" => ("1", "0"),
        _ => ("0", "1"),
    }
}

scenarios!(
    fn beside_an_operator_only_a_module_that_it_can_unload_is_loaded() {
        let _installation = Installation::as_on_debian();
        for (dir, flag, is_blocked) in [
            (
                "/run/nvidia/validations",
                ".driver-ctr-ready",
                !is_drop_in(),
            ),
            (
                "/run/mellanox/drivers",
                ".driver-ready",
                !is_drop_in() && has_a_core(),
            ),
        ] {
            fs::create_dir_all(dir).unwrap();
            fs::write(Path::new(dir).join(flag), "").unwrap();
            let result = sh("modprobe rs_peermem");
            fs::remove_dir_all(dir).unwrap();
            assert_eq!(
                result.is_err_and(|it| it.contains("could not unload it")),
                is_blocked
            );
            assert_eq!(loaded() == Loaded::Ours, !is_blocked);
            sh("modprobe -r rs_peermem").unwrap();
        }
    }

    fn it_loads_and_unloads_by_each_name_that_is_its_own() {
        in_each_layout(|_| {
            let names = &["rs_peermem", "nvidia-peermem"][..1 + usize::from(is_drop_in())];
            for (load, unload) in names.iter().flat_map(|a| names.iter().map(move |b| (a, b))) {
                sh(&format!("modprobe {load}; modprobe {load}")).unwrap();
                assert_eq!(loaded(), Loaded::Ours);
                sh(&format!("modprobe -r {unload}")).unwrap();
                assert_eq!(loaded(), Loaded::Neither);
            }
            sh("modprobe -r rs_peermem").unwrap();
            if !is_drop_in() {
                assert_nvidias_name_is_nvidias();
            }
        });
    }

    fn the_driver_can_still_be_unloaded_and_a_failure_to_leaves_the_module() {
        in_each_layout(|_| {
            sh("modprobe rs_peermem peerdirect_support=1").unwrap();
            let user = File::open("/dev/sim_gpu").unwrap();
            assert_fails("modprobe -r nvidia", &["in use"]);
            assert_eq!(module::sysfs("parameters/peerdirect_support"), "1");
            drop(user);

            sh("modprobe -r nvidia").unwrap();
            assert!(loaded() == Loaded::Neither && !Path::new("/sys/module/nvidia").exists());
            sh(&format!("{SETUP} boot")).unwrap();
            assert_eq!(loaded(), Loaded::Ours);
            module::unload().unwrap();
        });
    }

    fn nvidias_module_is_loaded_if_ours_does_not_load() {
        in_each_layout(|installation| {
            // As if it were built for another kernel.
            installation.rename("rs_peermem.ko", "rs_peermem.away");
            let (own, away) = installation.moved.last().unwrap();
            let mut bytes = fs::read(away).unwrap();
            let magic = bytes
                .windows(9)
                .position(|word| word == b"vermagic=")
                .unwrap();
            let end = magic + bytes[magic..].iter().position(|byte| *byte == 0).unwrap();
            bytes[magic + 9..end].fill(b'9');
            fs::write(own, bytes).unwrap();
            sh("depmod").unwrap();

            assert_fails("modprobe rs_peermem", &["Exec format error"]);
            assert_eq!(loaded(), Loaded::Neither);
            let boot = format!("{SETUP} boot");
            if !has_a_core() {
                return assert_fails(&boot, &["Exec format error"]);
            }
            for load in &[&*boot, "modprobe nvidia-peermem"][..1 + usize::from(is_drop_in())] {
                let said = sh(&format!("{load} 2>&1")).unwrap();
                assert_says(
                    &said,
                    &[
                        "Exec format error",
                        "loaded NVIDIA's nvidia-peermem instead",
                    ],
                );
                assert_eq!(loaded(), Loaded::Nvidias);
                sh(&format!("{boot} --again; rmmod nvidia_peermem")).unwrap();
            }
        });
    }

    fn a_setting_selects_nvidias_module_by_every_way_of_loading() {
        in_each_layout(|_| {
            sh("modprobe rs_peermem").unwrap();
            fs::write(
                "/etc/rs-peermem.conf",
                "BACKEND=typo\nclient=nvidia_peermem # for now\n",
            )
            .unwrap();
            let boot = format!("{SETUP} boot");
            assert_fails(&boot, &["still loaded", "modprobe -r rs_peermem"]);
            sh("modprobe -r rs_peermem").unwrap();
            if !has_a_core() {
                return assert_fails(&boot, &["peermem not found"]);
            }
            for load in [&*boot, "modprobe nvidia-peermem", "modprobe rs_peermem"] {
                sh(load).unwrap();
                assert_eq!(loaded(), Loaded::Nvidias, "{load}");
                sh("modprobe -r nvidia-peermem").unwrap();
            }
        });
    }

    fn options_under_both_names_give_the_same_by_either_name() {
        in_each_layout(|_| {
            let options = "options rs_peermem peerdirect_support=1\n\
                           options nvidia-peermem peerdirect_support=0\n";
            fs::write("/etc/modprobe.d/local.conf", options).unwrap();
            for name in &["rs_peermem", "nvidia-peermem"][..1 + usize::from(is_drop_in())] {
                for (given, expected) in [("", "1"), ("peerdirect_support=0", "0")] {
                    sh(&format!("modprobe {name} {given}")).unwrap();
                    assert_eq!(
                        module::sysfs("parameters/peerdirect_support"),
                        expected,
                        "{name} {given}"
                    );
                    sh("modprobe -r rs_peermem").unwrap();
                }
            }
        });
    }

    /// The installer then unloads the names that it knows.
    fn after_its_hook_nvidias_installer_can_unload_the_driver() {
        let _installation = Installation::as_on_debian();
        sh(
            "modprobe rs_peermem; /usr/share/rs-peermem/loader/nvidia/pre-unload
            rmmod nvidia_peermem || true; rmmod nvidia",
        )
        .unwrap();
        assert_eq!(loaded(), Loaded::Neither);
    }

    fn a_softdep_of_the_driver_on_nvidias_module_loads_it_once() {
        let _installation = Installation::as_upstream();
        fs::write(
            "/etc/modprobe.d/local.conf",
            "softdep nvidia post: nvidia-peermem\n",
        )
        .unwrap();
        sh(&format!("rmmod nvidia; {SETUP} boot")).unwrap();
        assert_eq!(loaded(), Loaded::Ours);
    }

    fn where_it_is_not_built_all_is_as_before() {
        in_each_layout(|installation| {
            installation.rename("rs_peermem.ko", "rs_peermem.away");
            assert_fails("modprobe rs_peermem", &["not built for the running kernel"]);
            sh("modprobe -r rs_peermem").unwrap();
            assert_nvidias_name_is_nvidias();
            sh("modprobe nvidia; modprobe -r nvidia").unwrap();
            assert!(!Path::new("/sys/module/nvidia").exists());
        });
    }

    fn only_the_drop_in_takes_nvidias_options_and_passes_the_libraries_checks() {
        let _installation = Installation::as_on_debian();
        let (default, other) = default_and_other();
        let options = format!(
            "options nvidia-peermem peerdirect_support=1\n\
             options nvidia-current-open-peermem persistent_api_support={other}\n"
        );
        fs::write("/etc/modprobe.d/local.conf", options).unwrap();
        sh(&format!("{SETUP} boot")).unwrap();
        let found = ["peerdirect_support", "persistent_api_support"]
            .map(|it| module::sysfs(&format!("parameters/{it}")));
        assert_eq!(
            found,
            if is_drop_in() {
                ["1", other]
            } else {
                ["0", default]
            }
        );

        let files = ["version", "refcnt"]
            .map(|it| Path::new("/sys/module/nvidia_peermem").join(it).exists());
        let is_listed = sh("lsmod")
            .unwrap()
            .lines()
            .any(|line| line.starts_with("nvidia_peermem "));
        assert_eq!((files, is_listed), ([is_drop_in(); 2], is_drop_in()));
    }

    fn a_comment_after_options_is_not_run_and_hides_no_other_option() {
        let (_, other) = default_and_other();
        in_each_layout(|_| {
            let names = &["rs_peermem", "nvidia-peermem"][..1 + usize::from(is_drop_in())];
            for (written, loaded) in names.iter().flat_map(|a| names.iter().map(move |b| (a, b))) {
                let line = format!(
                    "options {written} persistent_api_support={other} # MIG -> callback pins, -r isn't\n"
                );
                fs::write("/etc/modprobe.d/local.conf", line).unwrap();
                sh(&format!("modprobe {loaded} peerdirect_support=1")).unwrap();
                let found = ["peerdirect_support", "persistent_api_support"]
                    .map(|it| module::sysfs(&format!("parameters/{it}")));
                assert_eq!(found, ["1", other], "{written} {loaded}");
                assert!(!Path::new("callback").exists());
                sh("modprobe -r rs_peermem").unwrap();
            }
            fs::remove_file("/etc/modprobe.d/local.conf").unwrap();
        });
    }

    fn options_are_read_in_a_pid_namespace_that_has_the_hosts_proc() {
        let _installation = Installation::as_on_debian();
        sh("busybox unshare -pf modprobe rs_peermem peerdirect_support=1").unwrap();
        assert_eq!(module::sysfs("parameters/peerdirect_support"), "1");
        sh("modprobe -r rs_peermem").unwrap();
    }

    fn a_load_or_an_unload_that_fails_says_why() {
        let mut installation = Installation::as_on_debian();
        assert_fails(
            "modprobe rs_peermem peerdirect_support=7",
            &["refused to start", "it must be 0 or 1"],
        );
        if has_a_core() {
            module::load_control();
            for load in ["modprobe rs_peermem", &format!("{SETUP} boot")] {
                assert_fails(
                    load,
                    &["because NVIDIA's own module is", "rmmod nvidia_peermem"],
                );
            }
            sh("modprobe -r rs_peermem").unwrap();
            assert_eq!(loaded(), Loaded::Nvidias);

            sh("rmmod nvidia_peermem; modprobe rs_peermem").unwrap();
            let gpu = GpuBuffer::new(2 * MIB);
            let _region = sim::offer(gpu.address, MIB).unwrap();
            return assert_fails("modprobe -r rs_peermem", &["is in use", "/regions"]);
        }
        sh("rmmod nvidia").unwrap();
        installation.rename("nvidia-current-open.ko", "nvidia.away");
        assert_fails(
            &format!("{SETUP} boot"),
            &["nothing that is installed exports nvidia_p2p"],
        );
    }
);
