// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem status`: who holds GPU memory, and which registrations were refused.

mod devices;
mod distinct;
mod gather;
mod metrics;
mod netlink;
mod page;
mod processes;

use crate::{arguments, output};
use anyhow::{Context, Result};
use devices::DmaBufs;
use processes::{Holder, Workload};
use rs_peermem_host::Host;
use rs_peermem_uapi::proc;
use serde::Serialize;
use std::collections::BTreeMap;
use std::process::ExitCode;

#[derive(Default, Serialize)]
struct Status<'a> {
    schema: u32,
    loaded: bool,
    version: &'a str,
    runtime: &'a str,
    backends: Vec<&'a str>,
    pins: Vec<&'a str>,
    counters: BTreeMap<&'a str, u64>,
    causes: BTreeMap<&'a str, u64>,
    /// Most distinct bytes first.
    processes: Vec<Process<'a>>,
    /// Likewise. `None` without the module, or for a reader who does not see every region.
    gpus: Option<Vec<Gpu>>,
    /// Oldest first.
    failures: Vec<Failure<'a>>,
    /// Most bytes first. `None` if they could not be read.
    memory_regions: Option<Vec<MemoryRegions>>,
    cuda_dma_bufs: Option<Vec<DmaBufs>>,
    not_known: Vec<String>,
    /// With `--job`.
    job: Option<Job>,
    #[serde(skip)]
    sees_every_region: bool,
}

#[derive(Serialize)]
struct Process<'a> {
    pid: u64,
    uid: u64,
    comm: &'a str,
    regions: u64,
    orphaned_regions: u64,
    pinned_bytes: u64,
    distinct_bytes: u64,
    gpus: Vec<String>,
    nics: Vec<String>,
    #[serde(flatten)]
    owner: Owner,
}

/// What is known of the process that made some regions.
#[derive(Default, Serialize)]
struct Owner {
    /// `None` for the module's regions in a container, where the host's PIDs mean nothing.
    has_ended: Option<bool>,
    /// If it has ended, that of the holders, provided that they agree.
    #[serde(flatten)]
    workload: Workload,
    held_by: Vec<Holder>,
    /// These two are of a live process.
    #[serde(skip)]
    uid: Option<u64>,
    #[serde(skip)]
    has_environment: bool,
}

#[derive(Serialize)]
struct Gpu {
    gpu: String,
    distinct_bytes: u64,
    bar1_bytes: Option<u64>,
}

/// One process's MRs on one NIC, of any memory.
#[derive(Serialize)]
struct MemoryRegions {
    pid: Option<u64>,
    comm: Option<String>,
    nic: String,
    count: u64,
    /// `None` if the NIC's driver does not tell.
    bytes: Option<u64>,
    #[serde(flatten)]
    owner: Owner,
}

#[derive(Serialize)]
struct Failure<'a> {
    time: u64,
    pid: u64,
    uid: u64,
    comm: &'a str,
    address: &'a str,
    length: u64,
    outcome: &'a str,
    step: &'a str,
    cause: &'a str,
    errno: u64,
    explanation: &'a str,
}

#[derive(Serialize)]
struct Job {
    id: u64,
    /// `None` if that cannot be told.
    holds_memory: Option<bool>,
}

pub fn run(host: &Host, options: &arguments::Status) -> Result<ExitCode> {
    let read = |path| {
        host.text(path)
            .with_context(|| format!("cannot read {path}"))
    };
    let files = match host.is_dir(proc::DIR) {
        true => Some([
            read(proc::STATUS)?,
            read(proc::REGIONS)?,
            read(proc::FAILURES)?,
        ]),
        false => None,
    };
    let mut status = gather::gather(host, files.as_ref(), options);
    if let Some(pid) = options.pid {
        status.keep_process(pid);
    }
    if let Some(job) = options.job {
        status.keep_job(job);
    }
    match (options.json, options.prometheus) {
        (true, _) => output::json(&status)?,
        (_, true) => status.metrics().print()?,
        _ => status.page().print()?,
    }
    Ok(match status.job {
        Some(job) => job.holds_memory.map_or(crate::COULD_NOT_RUN, u8::from),
        None => u8::from(!status.loaded && !options.prometheus),
    }
    .into())
}

impl Owner {
    fn is_of_job(&self, job: u64) -> bool {
        self.workload.job == Some(job) || self.held_by.iter().any(|it| it.workload.job == Some(job))
    }

    /// Whether the regions may be of a job of `user`, although none is known.
    fn is_of_unknown_job(&self, user: Option<u64>) -> bool {
        let is_outside_jobs = |it: &Holder| it.workload.job.is_none();
        match self.has_ended {
            Some(false) => {
                self.workload.job.is_none()
                    && (!self.has_environment || user.is_some() && user == self.uid)
            }
            _ => self.held_by.is_empty() || self.held_by.iter().any(is_outside_jobs),
        }
    }
}

impl Status<'_> {
    fn keep_process(&mut self, pid: u64) {
        let holds = |owner: &Owner| owner.held_by.iter().any(|it| it.pid == pid);
        self.processes
            .retain(|it| it.pid == pid || holds(&it.owner));
        self.failures.retain(|it| it.pid == pid);
        if let Some(regions) = &mut self.memory_regions {
            regions.retain(|it| it.pid == Some(pid) || holds(&it.owner));
        }
    }

    /// Keeps also what may be the job's. Slurm tells an epilog the job's user, which narrows that.
    fn keep_job(&mut self, id: u64) {
        let user = std::env::var("SLURM_JOB_UID")
            .ok()
            .and_then(|it| it.parse::<u64>().ok());
        self.processes.retain(|it| {
            it.owner.is_of_job(id)
                || it.owner.is_of_unknown_job(user) && user.is_none_or(|uid| uid == it.uid)
        });
        if let Some(regions) = &mut self.memory_regions {
            regions.retain(|it| it.owner.is_of_job(id) || it.owner.is_of_unknown_job(user));
        }
        self.failures
            .retain(|failure| self.processes.iter().any(|it| it.pid == failure.pid));

        let holding = self
            .processes
            .iter()
            .filter(|it| it.pinned_bytes > 0)
            .map(|it| &it.owner);
        let owners: Vec<&Owner> = holding
            .chain(self.memory_regions.iter().flatten().map(|it| &it.owner))
            .collect();
        let has_seen_all = self.sees_every_region && self.memory_regions.is_some();
        let holds_memory = match owners.iter().any(|it| it.workload.job == Some(id)) {
            true => Some(true),
            false => (has_seen_all && owners.is_empty()).then_some(false),
        };
        self.job = Some(Job { id, holds_memory });
    }
}
