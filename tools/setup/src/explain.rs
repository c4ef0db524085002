// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Puts a failed load or unload into plain words.

use rs_peermem_doctor::refusal::{self, Complaint};
use rs_peermem_host::clients::ProcFiles;
use rs_peermem_host::{Diagnostic, Host};
use rs_peermem_uapi::proc::{Record, REGIONS};
use rustix::fs::OFlags;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

/// Why modprobe, rmmod or the kernel refused.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    NotPermitted,
    InitFailed,
    /// The doctor knows more of these.
    OfTheHost(Complaint),
}

impl Reason {
    /// kmod's programs exit with 1 whatever the cause, and give the errno only as text.
    fn parse(complaint: &[String]) -> Option<Self> {
        let phrases = [
            ("Key was rejected", Self::OfTheHost(Complaint::Signature)),
            ("key not available", Self::OfTheHost(Complaint::Signature)),
            ("unsigned module", Self::OfTheHost(Complaint::Signature)),
            ("is unsupported", Self::OfTheHost(Complaint::Unsupported)),
            ("Operation not permitted", Self::NotPermitted),
            ("rs_peermem: not loaded", Self::InitFailed),
            ("Unknown symbol", Self::OfTheHost(Complaint::Symbols)),
            (
                "disagrees about version",
                Self::OfTheHost(Complaint::Symbols),
            ),
        ];
        let is_said = |phrase: &str| complaint.iter().any(|line| line.contains(phrase));
        let found = phrases.into_iter().find(|(phrase, _)| is_said(phrase));
        found.map(|(_, reason)| reason)
    }
}

/// Sees what the kernel logs during a load, if it may.
pub struct KernelLog(Option<File>);

impl KernelLog {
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

    /// Those that are about the module, the GPU driver or a signature.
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
        let is_relevant = |line: &String| {
            [
                "peermem",
                "NVRM",
                "unsigned module",
                "module with unavailable key",
            ]
            .iter()
            .any(|word| line.contains(word))
        };
        lines
            .filter(is_relevant)
            .take(8)
            .map(|line| format!("kernel: {line}"))
            .collect()
    }

    /// `complaint` is modprobe's.
    pub fn explain(self, host: &Host, mut complaint: Vec<String>) -> Diagnostic {
        complaint.extend(self.lines());
        let refusal = match Reason::parse(&complaint) {
            Some(Reason::NotPermitted) => Diagnostic::new(
                "modules may not be loaded",
                [],
                "run this as root, and see kernel.modules_disabled",
            ),
            Some(Reason::InitFailed) => Diagnostic::new(
                "rs_peermem refused to start",
                [],
                "do as its line above says; options are in /etc/modprobe.d",
            ),
            Some(Reason::OfTheHost(kind)) => refusal::explain(host, kind),
            None => refusal::explain(host, Complaint::Other),
        };
        refusal.because_all(complaint)
    }
}

/// Says what holds the module. `complaint` is rmmod's.
pub fn failed_unload(host: &Host, mut complaint: Vec<String>) -> Diagnostic {
    let files = ProcFiles::read(host).ok().flatten();
    let listing = files.map(|files| files.regions).unwrap_or_default();
    let is_orphaned = |region: &Record<'_>| region.text("state") == "orphaned";
    // A persistent pin whose put failed stays listed, but holds no reference to the module.
    let mut regions: Vec<Record<'_>> = listing.lines().map(Record::of_line).collect();
    regions.retain(|region| !is_orphaned(region) || region.text("pin") != "persistent");
    let remedy = if Reason::parse(&complaint) == Some(Reason::NotPermitted) {
        "run this as root, and see kernel.modules_disabled".into()
    } else if regions.is_empty() {
        format!("as root, see {REGIONS}, and what has /dev/rs_peermem open")
    } else if regions.iter().all(is_orphaned) {
        format!("free the GPU memory of the orphaned callback pins in {REGIONS}")
    } else {
        format!("end the processes that are listed in {REGIONS}")
    };

    let holder = |region: Record<'_>| {
        let fields = ["pid", "comm", "state"].map(|key| format!("{key}={}", region.text(key)));
        format!("a region holds it: {}", fields.join(" "))
    };
    let holders: BTreeSet<String> = regions.into_iter().map(holder).collect();
    complaint.extend(holders.into_iter().take(8));
    Diagnostic::new("cannot unload rs_peermem", complaint, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    const IN_USE: &str = "rmmod: ERROR: Module nvidia_peermem is in use";

    /// What is said of rmmod's `complaint`, with a region of one process in each of `states`.
    fn unload(complaint: &str, states: &[&str]) -> Diagnostic {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("proc/driver/rs_peermem");
        let region = |state| format!("id=1 pid=7 uid=0 comm=train state={state}\n");
        fs::create_dir_all(&dir).unwrap();
        for file in ["status", "failures"] {
            fs::write(dir.join(file), "").unwrap();
        }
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
            assert!(refusal.to_string().contains(remedy), "{refusal}");
        }
    }

    #[test]
    fn suses_refusal_is_not_taken_for_a_lack_of_privilege() {
        let root = tempfile::tempdir().unwrap();
        let complaint = [
            "modprobe: ERROR: module 'rs_peermem' is unsupported",
            "modprobe: ERROR: could not insert 'rs_peermem': Operation not permitted",
        ];
        let complaint = complaint.map(String::from).into();
        let refusal = KernelLog(None).explain(&Host::new(root.path()), complaint);
        assert!(refusal.to_string().contains("allow_unsupported_modules 1"));
    }

    #[test]
    fn a_gpu_driver_that_is_loaded_is_not_blamed_for_a_failed_load() {
        for (module, is_blamed) in [("drm", true), ("nvidia", false), ("nvidia_p2p", false)] {
            let root = tempfile::tempdir().unwrap();
            fs::create_dir(root.path().join("proc")).unwrap();
            fs::write(
                root.path().join("proc/modules"),
                format!("{module} 1 0 - Live 0x0\n"),
            )
            .unwrap();
            let refusal = KernelLog(None).explain(&Host::new(root.path()), Vec::new());
            assert_eq!(
                refusal.summary.contains("GPU driver"),
                is_blamed,
                "{module}"
            );
        }
    }
}
