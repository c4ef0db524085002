// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Boots a host's kernel in QEMU, and collects the guest's results.

use crate::doubles::Programs;
use crate::host::Host;
use crate::initramfs;
use crate::task::{outside, tail, CACHE};
use anyhow::{anyhow, Result};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use xshell::{cmd, Shell};

/// Sparse, and so as cheap as the little of it that is touched.
const GPU_MEMORY: &str = "/tmp/gpu-memory";
const GPU_BYTES: u64 = 16 << 30;
const BOOT_SECONDS: usize = 120;
const SCENARIO_SECONDS: usize = 20;
const STRESS_SECONDS: usize = 3600;

pub struct Boot<'a> {
    pub name: &'a str,
    pub host: &'a Host,
    pub programs: &'a Programs,
    pub iommu: bool,
    /// Whether freed memory is poisoned, and checked after each scenario.
    pub poison: bool,
    pub module_name: &'a str,
}

impl Boot<'_> {
    /// Calls `report` once for each scenario, with what it said or why it failed.
    pub fn run(
        &self,
        scenarios: &[String],
        mut report: impl FnMut(&str, Result<String>),
    ) -> Result<()> {
        let initramfs = initramfs::build(self.host, self.programs, scenarios)?;
        let log = Path::new(CACHE)
            .join("logs")
            .join(self.name.replace('/', "-") + ".log");
        fs::create_dir_all(Path::new(CACHE).join("logs"))?;
        File::create(GPU_MEMORY)?.set_len(GPU_BYTES)?;

        let each = if self.host.spec.debug {
            STRESS_SECONDS
        } else {
            SCENARIO_SECONDS
        };
        let seconds = BOOT_SECONDS + each * scenarios.len();
        let mut qemu = self
            .qemu(&initramfs, &log, seconds)?
            .stdout(Stdio::piped())
            .spawn()?;
        let mut pending: Vec<&String> = scenarios.iter().collect();
        let mut said = String::new();
        for line in qemu
            .stdout
            .take()
            .into_iter()
            .flat_map(|out| BufReader::new(out).lines())
        {
            match line?.split_once(' ') {
                Some(("say", text)) => said = said + text + "\n",
                Some((verdict @ ("pass" | "fail"), name)) => {
                    pending.retain(|other| *other != name);
                    let said = std::mem::take(&mut said);
                    let failure = || anyhow!("{said}The console is in {}", outside(&log));
                    report(
                        name,
                        if verdict == "pass" {
                            Ok(said.clone())
                        } else {
                            Err(failure())
                        },
                    );
                }
                _ => {}
            }
        }

        let mut ending = match qemu.wait()?.code() {
            Some(124) => format!("the machine ran past its {seconds} s"),
            _ => "the machine stopped".into(),
        };
        let console = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        ending += &format!("; {} ends:\n{}", outside(&log), tail(&console, 50));
        for name in pending {
            report(
                name,
                Err(anyhow!(std::mem::replace(
                    &mut ending,
                    "not reached".into()
                ))),
            );
        }
        Ok(fs::remove_file(GPU_MEMORY)?)
    }

    fn qemu(&self, initramfs: &Path, log: &Path, seconds: usize) -> Result<Command> {
        let (spec, iommu) = (self.host.spec, if self.iommu { "on" } else { "off" });
        let (checks, memory) = match (spec.debug, self.poison) {
            (true, _) => ("kasan", "4G"),
            (false, true) => ("poison slub_debug=FZP,kmalloc-*", "1G"),
            (false, false) => ("none", "1G"),
        };
        let arguments = [
            format!("RIG_VARIANT={} RIG_CHECKS={checks}", spec.variant.name()),
            "console=ttyS0 loglevel=5 oops=panic panic=-1 log_buf_len=4M printk.devkmsg=on".into(),
            format!("intel_iommu={iommu} RIG_IOMMU={iommu}"),
            format!(
                "RIG_DRIVER={} RIG_GPU_MODULE={}",
                spec.driver.name(),
                spec.driver.package()
            ),
            format!(
                "RIG_RUNTIME={} RIG_MODULE_NAME={}",
                spec.runtime, self.module_name
            ),
        ]
        .join(" ");
        let iommu_device = self
            .iommu
            .then_some("intel-iommu")
            .into_iter()
            .flat_map(|it| ["-device", it]);
        let (seconds, bytes) = (seconds.to_string(), GPU_BYTES.to_string());
        let (sh, kernel) = (Shell::new()?, self.host.kernel.image()?);
        let mut qemu: Command = cmd!(
            sh,
            "timeout --foreground --kill-after=10 {seconds} qemu-system-x86_64
             -accel tcg -machine q35 -smp 2 -m {memory}
             -nodefaults -nic none -display none -no-reboot
             {iommu_device...}
             -object memory-backend-file,id=gpu,share=on,mem-path={GPU_MEMORY},size={bytes}
             -device ivshmem-plain,memdev=gpu,addr=4 -device pci-testdev,addr=5
             -serial file:{log} -serial stdio
             -kernel {kernel} -initrd {initramfs} -append {arguments}"
        )
        .into();
        qemu.stdin(Stdio::null());
        Ok(qemu)
    }
}
