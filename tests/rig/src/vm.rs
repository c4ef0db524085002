// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Boots a host's kernel in QEMU, and collects the guest's results.

use crate::arch::{Arch, Iommu};
use crate::cache::{outside, CACHE};
use anyhow::{anyhow, bail, Result};
use check::command::tail;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, io};
use xshell::{cmd, Shell, TempDir};

/// Sparse, and so as cheap as the little of it that is touched.
const GPU_BYTES: u64 = 16 << 30;

/// A scenario's name, and what it said or why it failed.
pub type Outcome = (String, Result<String>);

/// Where the GPU and the NIC are on PCIe.
#[derive(Clone, Copy, PartialEq)]
pub enum Pcie {
    /// Both on the root bus, where sysfs shows the NIC as a software device.
    RootBus,
    RootPorts,
    Switch,
}

impl Pcie {
    pub fn name(self) -> &'static str {
        match self {
            Self::RootBus => "root-bus",
            Self::RootPorts => "root-ports",
            Self::Switch => "switch",
        }
    }

    /// QEMU's arguments for both devices, and for the bridges above them.
    fn devices(self) -> String {
        let on_ports = ["bus=gpu_port", "bus=nic_port"];
        let (bridges, [gpu, nic]) = match self {
            Self::RootBus => ("", ["addr=4", "addr=5"]),
            Self::RootPorts => (
                "-device pcie-root-port,id=gpu_port,chassis=1,addr=4 \
                 -device pcie-root-port,id=nic_port,chassis=2,addr=5",
                on_ports,
            ),
            Self::Switch => (
                "-device pcie-root-port,id=root_port,chassis=1,addr=4 \
                 -device x3130-upstream,id=switch,bus=root_port \
                 -device xio3130-downstream,id=gpu_port,bus=switch,chassis=2 \
                 -device xio3130-downstream,id=nic_port,bus=switch,chassis=3",
                on_ports,
            ),
        };
        format!("{bridges} -device ivshmem-plain,memdev=gpu,{gpu} -device pci-testdev,{nic}")
    }
}

/// What to boot.
pub struct Guest {
    pub name: String,
    pub arch: Arch,
    pub kernel: PathBuf,
    /// For the kernel, and for QEMU.
    pub arguments: String,
    pub qemu_arguments: Vec<String>,
    /// Whether its clock goes by instructions, which takes software emulation and one CPU.
    pub counts_instructions: bool,
    pub iommu: Iommu,
    pub pcie: Pcie,
    pub memory: &'static str,
    pub seconds: usize,
    pub scenarios: Vec<String>,
}

impl Guest {
    /// QEMU's arguments for the CPUs, and for what runs them.
    fn processors(&self, has_kvm: bool) -> String {
        let uses_kvm = has_kvm && self.arch == Arch::X86_64 && !self.counts_instructions;
        let (accelerator, model) = match (uses_kvm, self.arch) {
            (true, _) => ("kvm", "host"),
            // This is x86-64-v2, which current wheels need.
            (false, Arch::X86_64) => ("tcg", "qemu64,+popcnt,+ssse3,+sse4.1,+sse4.2"),
            // The architected cipher for pointers would take most of the time.
            (false, Arch::Arm64) => ("tcg", "max,pauth-impdef=on,sve=off"),
        };
        // The module trusts no guest's switch to carry traffic, so such a guest poses as a host.
        let disguise = match self.pcie {
            Pcie::Switch => ",hypervisor=off -smbios type=1,manufacturer=rig,product=metal",
            _ => "",
        };
        let count = match self.counts_instructions {
            true => "1 -icount shift=0,sleep=off",
            false => "2",
        };
        format!("-accel {accelerator} -smp {count} -cpu {model}{disguise}")
    }
}

/// Whether this user can open KVM's device, unless `RIG_ACCEL` decides.
fn has_kvm() -> Result<bool> {
    let given = env::var("RIG_ACCEL").unwrap_or_default();
    match &*given.trim().to_lowercase() {
        "" | "auto" => Ok(File::options()
            .read(true)
            .write(true)
            .open("/dev/kvm")
            .is_ok()),
        "kvm" => Ok(true),
        "tcg" => Ok(false),
        _ => bail!("RIG_ACCEL is {given:?}; use auto, kvm or tcg"),
    }
}

/// A guest that is ready to start. It needs nothing more of the host that it was made from.
pub struct Boot {
    name: String,
    scenarios: Vec<String>,
    seconds: usize,
    log: PathBuf,
    pub qemu: Command,
    _files: TempDir,
}

impl Boot {
    /// `write_initramfs` gets the path for the archive.
    pub fn prepare(
        guest: Guest,
        write_initramfs: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        let processors = guest.processors(has_kvm()?);
        let processors = processors.split(' ');
        let Guest {
            name,
            kernel,
            qemu_arguments,
            memory,
            seconds,
            scenarios,
            ..
        } = guest;
        let sh = Shell::new()?;
        let files = sh.create_temp_dir()?;
        let (initramfs, gpu) = (files.path().join("initramfs"), files.path().join("gpu"));
        write_initramfs(&initramfs)?;
        File::create(&gpu)?.set_len(GPU_BYTES)?;
        let logs = sh.create_dir(Path::new(CACHE).join("logs"))?;
        let log = logs.join(name.replace('/', "-") + ".log");

        // A guest's clock runs on while a busy host keeps its CPUs waiting. Its kernel would soon
        // report that as a lockup or a stall.
        let arguments = format!(
            "loglevel=5 oops=panic panic=-1 log_buf_len=4M printk.devkmsg=on \
             watchdog_thresh=60 rcupdate.rcu_cpu_stall_timeout=120 {} {}",
            guest.arch.kernel_arguments(guest.iommu),
            guest.arguments
        );
        let machine = guest.arch.qemu(guest.iommu).split(' ');
        let devices = guest.pcie.devices();
        let devices = devices.split_whitespace();
        let (limit, bytes) = (seconds.to_string(), GPU_BYTES.to_string());
        let qemu = cmd!(
            sh,
            "timeout --foreground --kill-after=10 {limit} {machine...}
             {processors...} -m {memory}
             -nodefaults -nic none -display none -no-reboot
             -object memory-backend-file,id=gpu,share=on,mem-path={gpu},size={bytes}
             {devices...}
             -serial file:{log} -chardev stdio,id=port,signal=off -serial chardev:port
             {qemu_arguments...}
             -kernel {kernel} -initrd {initramfs} -append {arguments}"
        );
        Ok(Self {
            name,
            qemu: qemu.into(),
            scenarios,
            seconds,
            log,
            _files: files,
        })
    }

    /// Has an outcome for each scenario whatever happens, but for those after one that has damaged
    /// the kernel on purpose.
    pub fn run(mut self) -> Vec<Outcome> {
        let (mut outcomes, mut said) = (Vec::new(), String::new());
        let qemu = self.qemu.stdin(Stdio::null()).stderr(Stdio::inherit());
        let mut output = qemu.output();
        // On a busy host, QEMU 10 can fail an assertion of its own while the kernel sizes BARs.
        if output
            .as_ref()
            .is_ok_and(|it| it.stdout.is_empty() && has_aborted(it.status))
        {
            println!(
                "QEMU aborted before any result of {}; booting again",
                self.name
            );
            output = qemu.output();
        }
        let results = output.as_ref().map_or(&[][..], |output| &output.stdout);
        let log = outside(&self.log);
        for line in String::from_utf8_lossy(results).lines() {
            match line.split_once(' ') {
                None if line == "damaged" => return outcomes,
                Some(("say", text)) => said = said + text + "\n",
                Some(("pass", name)) => outcomes.push((name.into(), Ok(std::mem::take(&mut said)))),
                Some(("fail", name)) => {
                    let error = anyhow!("{}The console is in {log}", std::mem::take(&mut said));
                    outcomes.push((name.into(), Err(error)));
                }
                _ => {}
            }
        }

        let mut ending = self.why_it_ended(output.map(|output| output.status));
        for name in self.scenarios {
            if outcomes.iter().all(|(other, _): &Outcome| *other != name) {
                let reason = std::mem::replace(&mut ending, "not reached".into());
                outcomes.push((name, Err(anyhow!(reason))));
            }
        }
        outcomes
    }

    /// For a guest that did not finish its work.
    pub fn why_it_ended(&self, status: io::Result<ExitStatus>) -> String {
        let reason = match status.map(|status| status.code()) {
            Ok(Some(124)) => format!("the machine ran past its {} s", self.seconds),
            Ok(_) => "the machine stopped".into(),
            Err(error) => format!("QEMU did not start: {error}"),
        };
        let console = fs::read(&self.log).unwrap_or_default();
        let end = tail(&String::from_utf8_lossy(&console), 50);
        format!("{reason}; {} ends:\n{end}", outside(&self.log))
    }
}

/// `timeout` passes a signal on by dying of it, or else in its status.
fn has_aborted(status: ExitStatus) -> bool {
    const SIGABRT: i32 = 6;
    status.signal() == Some(SIGABRT) || status.code() == Some(128 + SIGABRT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kvm_runs_every_guest_but_the_benchmarks_and_those_of_another_architecture() {
        let processors = |arch, counts_instructions, has_kvm| {
            let guest = Guest {
                name: String::new(),
                arch,
                kernel: PathBuf::new(),
                arguments: String::new(),
                qemu_arguments: Vec::new(),
                counts_instructions,
                iommu: Iommu::Off,
                pcie: Pcie::RootBus,
                memory: "",
                seconds: 0,
                scenarios: Vec::new(),
            };
            guest.processors(has_kvm)
        };
        let x86 = Arch::X86_64;
        assert_eq!(processors(x86, false, true), "-accel kvm -smp 2 -cpu host");
        assert!(processors(x86, false, false).starts_with("-accel tcg -smp 2"));
        assert!(processors(x86, true, true).starts_with("-accel tcg -smp 1 -icount"));
        assert!(processors(Arch::Arm64, false, true).starts_with("-accel tcg"));
    }
}
