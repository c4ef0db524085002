// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who holds GPU memory, and which registrations were refused.

mod distinct;
mod gather;
mod netlink;

pub use gather::{gather, Scope};

use rs_peermem_host::devices::DmaBufs;
use rs_peermem_host::processes::{Holder, Workload};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Default, Serialize)]
pub struct Status<'a> {
    pub schema: u32,
    pub loaded: bool,
    pub version: &'a str,
    pub runtime: &'a str,
    pub backends: Vec<&'a str>,
    pub pins: Vec<&'a str>,
    pub counters: BTreeMap<&'a str, u64>,
    pub causes: BTreeMap<&'a str, u64>,
    /// Most distinct bytes first.
    pub processes: Vec<Process<'a>>,
    /// Likewise. `None` without the module, or for a reader who does not see every region.
    pub gpus: Option<Vec<Gpu>>,
    /// Oldest first.
    pub failures: Vec<Failure<'a>>,
    /// Most bytes first. `None` if they could not be read.
    pub memory_regions: Option<Vec<MemoryRegions>>,
    pub cuda_dma_bufs: Option<Vec<DmaBufs>>,
    pub not_known: Vec<String>,
    /// With `--job`.
    pub job: Option<Job>,
    #[serde(skip)]
    pub sees_every_region: bool,
}

#[derive(Serialize)]
pub struct Process<'a> {
    pub pid: u64,
    pub uid: u64,
    pub comm: &'a str,
    pub regions: u64,
    pub orphaned_regions: u64,
    pub pinned_bytes: u64,
    pub distinct_bytes: u64,
    pub gpus: Vec<String>,
    pub nics: Vec<String>,
    #[serde(flatten)]
    pub owner: Owner,
}

/// What is known of the process that made some regions.
#[derive(Default, Serialize)]
pub struct Owner {
    /// `None` for the module's regions in a container, where the host's PIDs mean nothing.
    pub has_ended: Option<bool>,
    /// If it has ended, that of the holders, provided that they agree.
    #[serde(flatten)]
    pub workload: Workload,
    pub held_by: Vec<Holder>,
    /// These two are of a live process.
    #[serde(skip)]
    pub uid: Option<u64>,
    #[serde(skip)]
    pub has_environment: bool,
}

#[derive(Serialize)]
pub struct Gpu {
    pub gpu: String,
    pub distinct_bytes: u64,
    pub bar1_bytes: Option<u64>,
}

/// One process's MRs on one NIC, of any memory.
#[derive(Serialize)]
pub struct MemoryRegions {
    pub pid: Option<u64>,
    pub comm: Option<String>,
    pub nic: String,
    pub count: u64,
    /// `None` if the NIC's driver does not tell.
    pub bytes: Option<u64>,
    #[serde(flatten)]
    pub owner: Owner,
}

#[derive(Serialize)]
pub struct Failure<'a> {
    pub time: u64,
    pub pid: u64,
    pub uid: u64,
    pub comm: &'a str,
    pub address: &'a str,
    pub length: u64,
    pub outcome: &'a str,
    pub step: &'a str,
    pub cause: &'a str,
    pub errno: u64,
    pub explanation: &'a str,
}

#[derive(Serialize)]
pub struct Job {
    pub id: u64,
    /// `None` if that cannot be told.
    pub holds_memory: Option<bool>,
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
    pub fn keep_process(&mut self, pid: u64) {
        let holds = |owner: &Owner| owner.held_by.iter().any(|it| it.pid == pid);
        self.processes
            .retain(|it| it.pid == pid || holds(&it.owner));
        self.failures.retain(|it| it.pid == pid);
        if let Some(regions) = &mut self.memory_regions {
            regions.retain(|it| it.pid == Some(pid) || holds(&it.owner));
        }
    }

    /// Keeps also what may be the job's. The job's `user`, if known, narrows that.
    pub fn keep_job(&mut self, id: u64, user: Option<u64>) {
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
