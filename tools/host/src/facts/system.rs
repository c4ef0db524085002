// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The machine, its distribution, and the container that the doctor may be in.

use crate::distro::Distro;
use crate::machine::{self, first_cpu, is_virtual};
use crate::modprobe::{configuration, refuses_unsupported};
use crate::processes::may_exceed_memlock;
use crate::sysfs::{exists, field, first_number, value};
use crate::{file_name, Host};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The daemons whose limits jobs inherit. No other process is looked at.
const SERVICES: [&str; 6] = ["containerd", "dockerd", "pbs_mom", "slurmd", "sshd", "crio"];

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Container {
    /// Also Podman, which has the same options.
    Docker,
    Kubernetes,
    /// Apptainer, Enroot and others, which keep the limits of the job that starts them.
    #[serde(other)]
    Other,
}

/// The CPUs whose root complexes NVIDIA's driver lists as unfit for peer-to-peer DMA.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Soc {
    Grace,
    Ampere,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct System {
    /// `ID` and then `ID_LIKE`, from `os-release`.
    pub distro: Vec<String>,
    pub distro_version: String,
    pub kernel: Option<String>,
    pub is_x86: Option<bool>,
    pub soc: Option<Soc>,
    pub is_tegra: bool,
    pub is_virtual: bool,
    pub is_wsl: bool,
    /// A guest whose memory is encrypted, under AMD's SEV or Intel's TDX.
    pub is_confidential: bool,
    /// `CmaFree` exceeds `CmaTotal`, which Kexec HandOver causes. Pinning host memory then fails.
    pub has_excess_cma: bool,
    /// `None` outside one.
    pub container: Option<Container>,
    /// The container was given no GPU.
    pub lacks_gpu_nodes: bool,
    pub enforces_signatures: bool,
    /// SUSE's modprobe is set to load only modules with a `supported` tag.
    pub refuses_unsupported: bool,
    /// The `RLIMIT_MEMLOCK` that each service, and `self`, passes on. An unlimited one is left out.
    pub memlock: Option<BTreeMap<String, u64>>,
}

impl System {
    /// That of the running kernel, or nothing.
    pub fn release(&self) -> &str {
        self.kernel.as_deref().unwrap_or_default()
    }

    pub fn of(host: &Host) -> Self {
        let text = |path: &str| value(host, path).unwrap_or_default();
        let in_banner = || Some(text("/proc/version").split(' ').nth(2)?.to_owned());
        let kernel = host.running_kernel().ok().or_else(in_banner);
        let (distro, cpu) = (Distro::of(host), first_cpu(host));
        let implementer = field(&cpu, "CPU implementer");
        let release = kernel.as_deref().unwrap_or_default();
        let memory = text("/proc/meminfo");
        let [free_cma, all_cma] = ["CmaFree", "CmaTotal"].map(|key| first_number(&memory, key));

        // Upstream's kernels take no notice of Secure Boot, and show that as no lockdown.
        let is_locked_down = || {
            let lockdown = text("/sys/kernel/security/lockdown");
            !lockdown.contains("[none]") && (lockdown.contains('[') || host.has_secure_boot())
        };
        let container = container(host);
        let soc_id = text("/sys/devices/soc0/soc_id");
        Self {
            distro: distro.ids,
            distro_version: distro.version,
            is_x86: match value(host, "/proc/sys/kernel/arch") {
                Some(arch) => Some(arch == "x86_64"),
                None => (!cpu.is_empty()).then(|| implementer.is_none()),
            },
            soc: Some(match (&*soc_id, implementer) {
                ("jep106:036b:0241", _) => Soc::Grace,
                (_, Some("0xc0")) => Soc::Ampere,
                _ if soc_id.starts_with("jep106:0a16:") => Soc::Ampere,
                _ => Soc::Other,
            }),
            is_tegra: host.is_file("/etc/nv_tegra_release")
                || text("/proc/device-tree/compatible").contains("nvidia,tegra")
                || release.contains("-tegra"),
            is_virtual: is_virtual(host),
            is_wsl: host.metadata("/dev/dxg").is_ok() || release.contains("microsoft-standard"),
            is_confidential: machine::is_confidential(host),
            has_excess_cma: all_cma.is_some() && free_cma > all_cma,
            container,
            lacks_gpu_nodes: container.is_some()
                && exists(host, "/dev/null") == Some(true)
                && exists(host, "/dev/nvidiactl") == Some(false),
            enforces_signatures: text("/sys/module/module/parameters/sig_enforce") == "Y"
                || host.checked(is_locked_down) == Some(true),
            refuses_unsupported: host.checked(|| refuses_unsupported(host)) == Some(true),
            memlock: memlock(host),
            kernel: kernel.filter(|release| !release.is_empty()),
        }
    }
}

fn container(host: &Host) -> Option<Container> {
    let has_any = |paths: &[&str]| paths.iter().any(|path| host.metadata(path).is_ok());
    let text = |path| host.text(path).unwrap_or_default();
    let cgroups = text("/proc/1/cgroup");
    let secrets = [
        "/run/secrets/kubernetes.io",
        "/var/run/secrets/kubernetes.io",
    ];
    if has_any(&secrets)
        || text("/etc/hosts").starts_with("# Kubernetes-managed")
        || cgroups.contains("/kubepods")
    {
        return Some(Container::Kubernetes);
    }
    let is_enroot = text("/proc/self/environ")
        .split('\0')
        .any(|it| it.starts_with("ENROOT_PID="));
    if is_enroot || has_any(&["/.singularity.d"]) {
        return Some(Container::Other);
    }
    if has_any(&["/.dockerenv", "/run/.containerenv"]) || cgroups.contains("/docker") {
        return Some(Container::Docker);
    }
    has_any(&["/run/systemd/container"]).then_some(Container::Other)
}

fn memlock(host: &Host) -> Option<BTreeMap<String, u64>> {
    let mut limits: BTreeMap<String, u64> = BTreeMap::new();
    for dir in host.entries("/proc") {
        let name = match &*file_name(&dir) {
            "self" => Some("self".to_owned()),
            pid if pid.parse::<u32>().is_err() => None,
            _ => value(host, dir.join("comm")).map(|name| name.replace("sshd-session", "sshd")),
        };
        let Some(name) = name.filter(|name| name == "self" || SERVICES.contains(&&**name)) else {
            continue;
        };
        let Some(limit) = value(host, dir.join("limits")).and_then(|it| soft_memlock(&it)) else {
            continue;
        };
        // The listening sshd keeps systemd's limit, and PAM raises that of each login.
        let choose = if name == "sshd" { u64::max } else { u64::min };
        let known = limits.entry(name).or_insert(limit);
        *known = choose(*known, limit);
    }
    if limits.is_empty() {
        return None;
    }
    if host.checked(|| pam_sets_memlock(host)) != Some(false) {
        limits.remove("sshd");
    }
    if may_exceed_memlock(host) {
        limits.remove("self");
    }
    limits.retain(|_, limit| *limit != u64::MAX);
    Some(limits)
}

fn soft_memlock(limits: &str) -> Option<u64> {
    let line = limits
        .lines()
        .find_map(|line| line.strip_prefix("Max locked memory"))?;
    match line.split_whitespace().next()? {
        "unlimited" => Some(u64::MAX),
        bytes => bytes.parse().ok(),
    }
}

/// If it does, a login does not inherit the limit of sshd.
fn pam_sets_memlock(host: &Host) -> bool {
    let text = configuration(host, "security/limits.d", Some("/etc/security/limits.conf"));
    let mut rules = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    rules.any(|line| line.split_whitespace().nth(2) == Some("memlock"))
}
