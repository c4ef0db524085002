// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Puts a failed load into plain words.

use conftest::{Host, Modules, Providers, Refusal};
use rustix::fs::OFlags;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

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
        } else if !host.is_dir("/sys/module/nvidia") {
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
