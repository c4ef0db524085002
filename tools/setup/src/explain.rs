// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Puts a failed load or unload into plain words.

use crate::load::PROC;
use conftest::{Host, Modules, Providers, Refusal};
use rustix::fs::OFlags;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

/// What provides nv-p2p, beside a discrete GPU and on Jetson.
const GPU_DRIVERS: [&str; 2] = ["/sys/module/nvidia", "/sys/module/nvidia_p2p"];

/// Sees what the kernel logs during a load, if it may.
pub struct Witness(Option<File>);

impl Witness {
    pub fn from_now() -> Self {
        let mut options = File::options();
        let log = options
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open("/dev/kmsg");
        Self(
            log.and_then(|mut log| log.seek(SeekFrom::End(0)).map(|_| log))
                .ok(),
        )
    }

    /// Those that are about the module or the GPU driver.
    fn lines(self) -> Vec<String> {
        let mut record = [0; 8192];
        let lines = std::iter::from_fn(|| {
            let len = self
                .0
                .as_ref()?
                .read(&mut record)
                .ok()
                .filter(|len| *len > 0)?;
            let record = String::from_utf8_lossy(&record[..len]);
            Some(record.split_once(';')?.1.lines().next()?.to_owned())
        });
        let is_relevant = |line: &String| line.contains("peermem") || line.contains("NVRM");
        lines
            .filter(is_relevant)
            .take(8)
            .map(|line| format!("kernel: {line}"))
            .collect()
    }

    /// `complaint` is modprobe's.
    pub fn explain(self, host: &Host, mut complaint: Vec<String>) -> Refusal {
        complaint.extend(self.lines());
        let says = |phrase: &str| complaint.iter().any(|line| line.contains(phrase));
        let (problem, remedy) = if says("Key was rejected") || says("key not available") {
            (
                "the kernel does not trust the signature of rs_peermem, or of a module that it \
                 needs",
                "enrol DKMS's key, with `mokutil --import /var/lib/dkms/mok.pub` (on Ubuntu, \
                 /var/lib/shim-signed/mok/MOK.der), and reboot",
            )
        } else if says("Operation not permitted") {
            (
                "modules may not be loaded",
                "run this as root, and see kernel.modules_disabled",
            )
        } else if says("rs_peermem: not loaded") {
            (
                "rs_peermem refused to start",
                "do as its line above says; options are in /etc/modprobe.d",
            )
        } else if let Some(refusal) = mismatch(host) {
            return refusal;
        } else if !GPU_DRIVERS.iter().any(|it| host.is_dir(it)) {
            (
                "the GPU driver does not load, and rs_peermem needs it",
                "mend `modprobe nvidia` first",
            )
        } else if says("Unknown symbol") || says("disagrees about version") {
            (
                "the GPU driver or the RDMA modules that are running are not those that are \
                 installed",
                "reboot, after refreshing the initramfs if it has them; building again will not \
                 help",
            )
        } else {
            ("rs_peermem did not load", "see dmesg")
        };
        Refusal::new(problem, complaint, remedy)
    }
}

/// Why the module does not suit its providers on disk, if it does not.
fn mismatch(host: &Host) -> Option<Refusal> {
    let modules = Modules::of(host, &host.running_kernel().ok()?);
    let path = modules.named("rs_peermem")?;
    Providers::installed(host, &modules, None)
        .check(host, &path)
        .err()
}

/// Says what holds the module. `complaint` is rmmod's.
pub fn failed_unload(host: &Host, mut complaint: Vec<String>) -> Refusal {
    let path = format!("{PROC}/regions");
    let listing = host.text(&path).unwrap_or_default();
    let has = |region: &str, wanted: &str| region.split(' ').any(|field| field == wanted);
    // A persistent pin whose put failed stays listed, but holds no reference to the module.
    let mut regions: Vec<&str> = listing.lines().collect();
    regions.retain(|region| !has(region, "state=orphaned") || !has(region, "pin=persistent"));
    let remedy = if complaint.iter().any(|it| it.contains("not permitted")) {
        "run this as root, and see kernel.modules_disabled".into()
    } else if regions.is_empty() {
        format!("as root, see {path}, and what has /dev/rs_peermem open")
    } else if regions.iter().all(|region| has(region, "state=orphaned")) {
        format!("free the GPU memory of the orphaned callback pins in {path}")
    } else {
        format!("end the processes that are listed in {path}")
    };

    let holder = |region: &str| {
        let is_shown = |field: &&str| {
            ["pid=", "comm=", "state="]
                .iter()
                .any(|key| field.starts_with(key))
        };
        let fields: Vec<&str> = region.split(' ').filter(is_shown).collect();
        format!("a region holds it: {}", fields.join(" "))
    };
    let holders: BTreeSet<String> = regions.into_iter().map(holder).collect();
    complaint.extend(holders.into_iter().take(8));
    Refusal::new("cannot unload rs_peermem", complaint, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    const IN_USE: &str = "rmmod: ERROR: Module nvidia_peermem is in use";

    /// What is said of rmmod's `complaint`, with a region of one process in each of `states`.
    fn unload(complaint: &str, states: &[&str]) -> Refusal {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join(&PROC[1..]);
        let region = |state| format!("id=1 pid=7 uid=0 comm=train state={state}\n");
        fs::create_dir_all(&dir).unwrap();
        fs::write(
            dir.join("regions"),
            states.iter().map(region).collect::<String>(),
        )
        .unwrap();
        failed_unload(&Host::new(root.path()), vec![complaint.into()])
    }

    #[test]
    fn a_failed_unload_names_each_holder_once() {
        assert_eq!(
            unload(IN_USE, &["mapped", "mapped"]).evidence,
            [IN_USE, "a region holds it: pid=7 comm=train state=mapped"]
        );
    }

    #[test]
    fn the_remedy_for_a_failed_unload_suits_its_cause() {
        for (complaint, states, remedy) in [
            (IN_USE, &["orphaned", "mapped"][..], "end the processes"),
            (IN_USE, &["orphaned pin=callback"], "free the GPU memory"),
            (IN_USE, &["orphaned pin=persistent"], "/dev/rs_peermem"),
            (IN_USE, &[], "/dev/rs_peermem"),
            ("Operation not permitted", &[], "run this as root"),
        ] {
            let refusal = unload(complaint, states);
            assert!(refusal.remedy.contains(remedy), "{refusal}");
        }
    }

    #[test]
    fn a_gpu_driver_that_is_loaded_is_not_blamed_for_a_failed_load() {
        for (module, is_blamed) in [("drm", true), ("nvidia", false), ("nvidia_p2p", false)] {
            let root = tempfile::tempdir().unwrap();
            fs::create_dir_all(root.path().join("sys/module").join(module)).unwrap();
            let refusal = Witness(None).explain(&Host::new(root.path()), Vec::new());
            assert_eq!(
                refusal.problem.contains("GPU driver"),
                is_blamed,
                "{module}"
            );
        }
    }
}
