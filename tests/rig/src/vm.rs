// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Boots a host's kernel in QEMU, and collects the guest's results.

use crate::doubles::Programs;
use crate::host::Host;
use crate::initramfs;
use crate::task::{outside, tail, CACHE};
use anyhow::{anyhow, Result};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use xshell::{cmd, Shell, TempDir};

/// Sparse, and so as cheap as the little of it that is touched.
const GPU_BYTES: u64 = 16 << 30;
const BOOT_SECONDS: usize = 120;
const SCENARIO_SECONDS: usize = 20;
const STRESS_SECONDS: usize = 3600;

/// A scenario's name, and what it said or why it failed.
pub type Outcome = (String, Result<String>);

/// How a guest is to differ from the usual, and what it should find.
pub struct Settings<'a> {
    pub iommu: bool,
    /// Whether freed memory is poisoned, and checked after each scenario.
    pub poison: bool,
    pub module_name: &'a str,
    pub runtime: &'a str,
}

/// A guest that is ready to start. It needs nothing more of the host that it was made from.
pub struct Boot {
    pub name: String,
    scenarios: Vec<String>,
    seconds: usize,
    log: PathBuf,
    qemu: Command,
    _files: TempDir,
}

impl Boot {
    pub fn prepare(
        name: &str,
        host: &Host,
        programs: &Programs,
        settings: &Settings<'_>,
        scenarios: Vec<String>,
    ) -> Result<Self> {
        let sh = Shell::new()?;
        let files = sh.create_temp_dir()?;
        let (initramfs, gpu) = (files.path().join("initramfs"), files.path().join("gpu"));
        initramfs::build(host, programs, &scenarios, &initramfs)?;
        File::create(&gpu)?.set_len(GPU_BYTES)?;
        let logs = sh.create_dir(Path::new(CACHE).join("logs"))?;
        let log = logs.join(name.replace('/', "-") + ".log");

        let (each, memory) = match host.spec.debug {
            true => (STRESS_SECONDS, "4G"),
            false => (SCENARIO_SECONDS, "1G"),
        };
        let seconds = BOOT_SECONDS + each * scenarios.len();
        let iommu: &[&str] = if settings.iommu {
            &["-device", "intel-iommu"]
        } else {
            &[]
        };
        let (limit, bytes) = (seconds.to_string(), GPU_BYTES.to_string());
        let (kernel, arguments) = (host.kernel.image()?, kernel_arguments(host, settings));
        let qemu = cmd!(
            sh,
            "timeout --foreground --kill-after=10 {limit} qemu-system-x86_64
             -accel tcg -machine q35 -smp 2 -m {memory}
             -nodefaults -nic none -display none -no-reboot
             {iommu...}
             -object memory-backend-file,id=gpu,share=on,mem-path={gpu},size={bytes}
             -device ivshmem-plain,memdev=gpu,addr=4 -device pci-testdev,addr=5
             -serial file:{log} -serial stdio
             -kernel {kernel} -initrd {initramfs} -append {arguments}"
        );
        Ok(Self {
            name: name.into(),
            qemu: qemu.into(),
            scenarios,
            seconds,
            log,
            _files: files,
        })
    }

    /// Has an outcome for each scenario, whatever happens.
    pub fn run(mut self) -> Vec<Outcome> {
        let (mut outcomes, mut said) = (Vec::new(), String::new());
        let output = self
            .qemu
            .stdin(Stdio::null())
            .stderr(Stdio::inherit())
            .output();
        let results = output.as_ref().map_or(&[][..], |output| &output.stdout);
        let log = outside(&self.log);
        for line in String::from_utf8_lossy(results).lines() {
            match line.split_once(' ') {
                Some(("say", text)) => said = said + text + "\n",
                Some(("pass", name)) => outcomes.push((name.into(), Ok(std::mem::take(&mut said)))),
                Some(("fail", name)) => {
                    let error = anyhow!("{}The console is in {log}", std::mem::take(&mut said));
                    outcomes.push((name.into(), Err(error)));
                }
                _ => {}
            }
        }

        let mut ending = match output.map(|output| output.status.code()) {
            Ok(Some(124)) => format!("the machine ran past its {} s", self.seconds),
            Ok(_) => "the machine stopped".into(),
            Err(error) => format!("QEMU did not start: {error}"),
        };
        let console = fs::read(&self.log).unwrap_or_default();
        ending += &format!(
            "; {log} ends:\n{}",
            tail(&String::from_utf8_lossy(&console), 50)
        );
        for name in self.scenarios {
            if outcomes.iter().all(|(other, _): &Outcome| *other != name) {
                let reason = std::mem::replace(&mut ending, "not reached".into());
                outcomes.push((name, Err(anyhow!(reason))));
            }
        }
        outcomes
    }
}

fn kernel_arguments(host: &Host, settings: &Settings<'_>) -> String {
    let spec = host.spec;
    let iommu = if settings.iommu { "on" } else { "off" };
    let checks = match (spec.debug, settings.poison) {
        (true, _) => "kasan",
        (false, true) => "poison slub_debug=FZP,kmalloc-*",
        (false, false) => "none",
    };
    let for_the_guest = [
        ("BACKEND", spec.backend()),
        ("CHECKS", checks),
        ("DRIVER", spec.driver.name()),
        ("GPU_MODULE", spec.driver.package()),
        ("IOMMU", iommu),
        ("MODULE_NAME", settings.module_name),
        ("NIC", host.kernel.rxe.as_ref().map_or("no", |_| "yes")),
        ("RUNTIME", settings.runtime),
        ("VARIANT", spec.variant.name()),
    ];
    format!(
        "console=ttyS0 loglevel=5 oops=panic panic=-1 log_buf_len=4M printk.devkmsg=on \
         intel_iommu={iommu} {}",
        for_the_guest
            .map(|(key, value)| format!("RIG_{key}={value}"))
            .join(" ")
    )
}
