// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `/proc` says of a process: whether it lives, its job or pod, and who holds what it left.

use crate::sysfs::{field, first_number, parse_hex};
use crate::{file_name, Diagnostic, Host};
use itertools::Itertools;
use serde::Serialize;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::{fmt, iter};

/// The kernel gives the host's namespaces these fixed numbers.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
const HOST_USER_NAMESPACE: &str = "user:[4026531837]";

/// The Slurm job and the Kubernetes pod that a process belongs to.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Workload {
    pub job: Option<u64>,
    /// The pod's UID.
    pub pod: Option<String>,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.job, &self.pod) {
            (Some(job), _) => write!(f, "job {job}"),
            (_, Some(pod)) => write!(f, "pod {pod}"),
            _ => write!(f, "-"),
        }
    }
}

/// A live process that may hold the descriptors of one that has ended.
#[derive(Clone, Serialize)]
pub struct Holder {
    pub pid: u64,
    pub comm: String,
    #[serde(flatten)]
    pub workload: Workload,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.comm, self.pid)
    }
}

pub struct Processes<'a> {
    host: &'a Host,
    /// The live processes that have registered memory themselves.
    creators: BTreeSet<u64>,
    holders: OnceCell<Vec<Holder>>,
}

pub fn is_in_container(host: &Host) -> bool {
    let namespace = host.link("/proc/self/ns/pid");
    namespace.is_ok_and(|it| it.as_os_str() != HOST_PID_NAMESPACE)
}

/// Root in another user namespace is an ordinary user to the kernel's RDMA core and to the module.
pub fn is_in_first_user_namespace(host: &Host) -> bool {
    match host.link("/proc/self/ns/user") {
        Ok(namespace) => namespace.as_os_str() == HOST_USER_NAMESPACE,
        Err(_) => host.text("/proc/self/uid_map").map_or(true, |map| {
            map.split_whitespace().eq(["0", "0", "4294967295"])
        }),
    }
}

/// The process's arguments, each followed by a NUL.
pub fn command_line(host: &Host, pid: u32) -> Result<String, Diagnostic> {
    let path = format!("/proc/{pid}/cmdline");
    host.text(&path)
        .map_err(Diagnostic::io("read", path.as_ref()))
}

/// The first number of a line in `/proc/PID/status`.
pub fn status_field(host: &Host, pid: u64, key: &str) -> Option<u64> {
    let status = host.text(format!("/proc/{pid}/status")).ok()?;
    first_number(&status, key)
}

/// Whether this process has `CAP_IPC_LOCK` in the first user namespace, where alone it counts.
pub fn may_exceed_memlock(host: &Host) -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = host.text("/proc/self/status").unwrap_or_default();
    let effective = field(&status, "CapEff").and_then(parse_hex);
    effective.is_some_and(|set| set & CAP_IPC_LOCK != 0) && is_in_first_user_namespace(host)
}

impl<'a> Processes<'a> {
    pub fn new(host: &'a Host, creators: impl IntoIterator<Item = u64>) -> Self {
        let mut this = Self {
            host,
            creators: BTreeSet::new(),
            holders: OnceCell::new(),
        };
        let creators = creators.into_iter().unique();
        this.creators = creators
            .filter(|pid| this.has_ended(*pid) == Some(false))
            .collect();
        this
    }

    fn text(&self, pid: u64, file: &str) -> Option<String> {
        self.host.text(format!("/proc/{pid}/{file}")).ok()
    }

    /// The fields that follow the name, which is in parentheses.
    fn stat(&self, pid: u64) -> Vec<String> {
        let stat = self.text(pid, "stat").unwrap_or_default();
        let fields = stat.rsplit(')').next().unwrap_or_default();
        fields.split_whitespace().map(Into::into).collect()
    }

    /// A zombie with one thread has ended.
    pub fn has_ended(&self, pid: u64) -> Option<bool> {
        self.host.checked(|| {
            let stat = self.stat(pid);
            let is_zombie = stat.first().is_some_and(|state| state == "Z");
            !self.host.is_dir(format!("/proc/{pid}"))
                || is_zombie && stat.get(17).is_none_or(|threads| threads == "1")
        })
    }

    pub fn comm(&self, pid: u64) -> String {
        self.text(pid, "comm")
            .unwrap_or("?".into())
            .trim_end()
            .into()
    }

    pub fn uid(&self, pid: u64) -> Option<u64> {
        status_field(self.host, pid, "Uid")
    }

    /// A process that is stuck in its exit has lost it.
    pub fn has_environment(&self, pid: u64) -> bool {
        !self.environment(pid).is_empty()
    }

    fn environment(&self, pid: u64) -> String {
        self.text(pid, "environ").unwrap_or_default()
    }

    /// Some Slurm set-ups name no job in the cgroup, and then the environment has it.
    pub fn workload(&self, pid: u64) -> Workload {
        let cgroups = self.text(pid, "cgroup").unwrap_or_default();
        let names = || cgroups.split(['/', '\n']);
        let job_in_environment = || {
            let environment = self.environment(pid);
            environment
                .split('\0')
                .find_map(|it| it.strip_prefix("SLURM_JOB_ID=")?.parse().ok())
        };
        Workload {
            job: names()
                .find_map(|name| name.strip_prefix("job_")?.parse().ok())
                .or_else(job_in_environment),
            pod: names().find_map(pod_in),
        }
    }

    /// The kernel does not say who has a dead process's descriptors. These have such a descriptor,
    /// and no live creator of regions explains it. If there are none, any that have one may be it.
    pub fn holders(&self) -> &[Holder] {
        self.holders.get_or_init(|| {
            let dirs = self.host.entries("/proc");
            let pids = dirs.iter().filter_map(|dir| file_name(dir).parse().ok());
            let with_descriptor = pids.filter(|pid| self.has_rdma_descriptor(*pid));
            let (explained, unexplained): (Vec<u64>, Vec<u64>) = with_descriptor.partition(|pid| {
                let parent =
                    |pid: &u64| self.stat(*pid).get(1)?.parse().ok().filter(|it| it != pid);
                iter::successors(Some(*pid), parent).any(|pid| self.creators.contains(&pid))
            });
            let holder = |pid| Holder {
                pid,
                comm: self.comm(pid),
                workload: self.workload(pid),
            };
            let pids = if unexplained.is_empty() {
                explained
            } else {
                unexplained
            };
            pids.into_iter().map(holder).collect()
        })
    }

    fn has_rdma_descriptor(&self, pid: u64) -> bool {
        let descriptors = self.host.entries(format!("/proc/{pid}/fd"));
        descriptors.iter().any(|fd| {
            let target = self.host.link(fd).unwrap_or_default().display().to_string();
            let is_our_export = || {
                let information = self.text(pid, &format!("fdinfo/{}", file_name(fd)));
                information.is_some_and(|it| it.contains("exp_name:\trs_peermem"))
            };
            target.starts_with("/dev/infiniband/uverbs")
                || target.contains("dmabuf") && is_our_export()
        })
    }
}

/// The kubelet names a pod's cgroup `podUID`, or under systemd `kubepods-CLASS-podU_I_D.slice`.
fn pod_in(name: &str) -> Option<String> {
    let (_, uid) = name.trim_end_matches(".slice").rsplit_once("pod")?;
    let is_of_uid = |c: char| c.is_ascii_hexdigit() || "-_".contains(c);
    let is_uid = uid.len() >= 32 && uid.chars().all(is_of_uid);
    is_uid.then(|| uid.replace('_', "-"))
}
