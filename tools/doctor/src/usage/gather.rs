// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Puts together what the module, RDMA netlink, debugfs and `/proc` say.

use super::distinct::distinct_bytes;
use super::netlink::{self, Mr};
use super::{Failure, Gpu, MemoryRegions, Owner, Process, Status};
use itertools::Itertools;
use rs_peermem_host::clients::ProcFiles;
use rs_peermem_host::devices::{Devices, BUFINFO};
use rs_peermem_host::processes::{
    is_in_container, is_in_first_user_namespace, status_field, Processes,
};
use rs_peermem_host::{group, Host};
use rs_peermem_uapi::proc::{self, Record};
use std::cmp::Reverse;
use std::collections::BTreeSet;

pub struct Scope {
    /// The host is the one that this program runs on, and not a tree of files.
    pub is_this_host: bool,
    /// Leaves out the NICs' MRs and CUDA's dma-bufs.
    pub is_module_only: bool,
}

pub fn gather<'a>(host: &Host, files: Option<&'a ProcFiles>, scope: Scope) -> Status<'a> {
    let mut status = Status {
        schema: 1,
        ..files.map(of_module).unwrap_or_default()
    };
    let regions = files.into_iter().flat_map(|files| files.regions.lines());
    let regions: Vec<Record<'a>> = regions.map(Record::of_line).collect();
    let (devices, is_in_container) = (Devices::read(host), is_in_container(host));

    let mut mrs = match (scope.is_module_only || !devices.has_nic, scope.is_this_host) {
        (true, _) => Ok(Vec::new()),
        (false, true) => {
            netlink::memory_regions().map_err(|error| format!("RDMA netlink failed: {error}"))
        }
        (false, false) => Err("RDMA netlink is not under --root".into()),
    }
    .inspect_err(|why| status.not_known.push(format!("The NICs' MRs: {why}.")))
    .ok();
    if let Some(mrs) = mrs.as_mut().filter(|_| is_in_container) {
        // The kernel lists the other containers' too, with no thread.
        mrs.retain(|it| it.thread.is_some());
        status
            .not_known
            .push("MRs from outside this container, or from a thread that has ended.".into());
    }
    let by_thread = group(mrs.iter().flatten().map(|it| (it.thread, it)));
    let with_process = by_thread.into_iter().flat_map(|(thread, mrs)| {
        let pid = thread.and_then(|thread| status_field(host, thread, "Tgid"));
        mrs.into_iter().map(move |mr| (pid, mr))
    });
    let with_process: Vec<(Option<u64>, &Mr)> = with_process.collect();

    let of_the_module = regions.iter().filter(|_| !is_in_container);
    let of_mrs = with_process.iter().filter_map(|(pid, _)| *pid);
    let processes = Processes::new(host, of_the_module.map(|it| it.number("pid")).chain(of_mrs));
    status.memory_regions = mrs
        .is_some()
        .then(|| by_process_and_nic(&with_process, &processes));
    let creator = |it: &Record<'a>| (it.number("pid"), it.number("uid"), it.text("comm"));
    let by_process = group(regions.iter().map(|it| (creator(it), it)));
    status.processes = by_process
        .values()
        .map(|regions| process(regions, &devices))
        .collect();
    for process in status.processes.iter_mut().filter(|_| !is_in_container) {
        let is_held = process.regions > process.orphaned_regions;
        process.owner = owner(Some(process.pid), is_held, &processes);
    }
    status
        .processes
        .sort_by_key(|it| Reverse(it.distinct_bytes));

    // Regions come and go between the files, so root does not go by their number.
    let is_root = scope.is_this_host
        && is_in_first_user_namespace(host)
        && rustix::process::geteuid().is_root();
    let listed = status.counters.get("regions").copied().unwrap_or(0);
    status.sees_every_region = !is_in_container && (is_root || regions.len() as u64 >= listed);
    if status.loaded && status.sees_every_region {
        status.gpus = Some(gpus(&regions, &devices));
    } else if status.loaded {
        let unseen = "Other users' and containers' regions and failures, and so each GPU's total";
        status
            .not_known
            .push(format!("{unseen}. Only root sees those, on the host."));
    }

    status.cuda_dma_bufs = (!is_in_container && !scope.is_module_only)
        .then(|| devices.dma_bufs(host).ok())
        .flatten();
    if status.cuda_dma_bufs.is_none() {
        status.not_known.push(format!(
            "CUDA's own dma-bufs, which most programs register. Only root on the host can read \
             {BUFINFO}, with debugfs mounted."
        ));
    }
    status
}

fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

fn of_module(files: &ProcFiles) -> Status<'_> {
    let failures = files.failures.lines().map(Record::of_line);
    let failures = failures.map(|line| Failure {
        time: line.number("time"),
        pid: line.number("pid"),
        uid: line.number("uid"),
        comm: line.text("comm"),
        address: line.text("address"),
        length: line.number("length"),
        outcome: line.text("outcome"),
        step: line.text("step"),
        cause: line.text("cause"),
        errno: line.number("errno"),
        explanation: line.explanation,
    });
    let status = Record::of_status(&files.status);
    let newer = status.get("orphaned").map(|_| "orphaned");
    Status {
        loaded: true,
        version: status.text("version"),
        runtime: status.text("runtime"),
        backends: status.text("backends").split(',').collect(),
        pins: status.text("pins").split(',').collect(),
        counters: proc::COUNTERS
            .into_iter()
            .chain(newer)
            .map(|key| (key, status.number(key)))
            .collect(),
        causes: status.causes().collect(),
        failures: failures.collect(),
        ..Status::default()
    }
}

/// `regions` are of one process, and there is at least one.
fn process<'a>(regions: &[&Record<'a>], devices: &Devices) -> Process<'a> {
    let names = |key| {
        let values = regions.iter().filter_map(move |it| it.get(key));
        BTreeSet::from_iter(values.filter(|it| *it != "none")).into_iter()
    };
    Process {
        pid: regions[0].number("pid"),
        uid: regions[0].number("uid"),
        comm: regions[0].text("comm"),
        regions: regions.len() as u64,
        orphaned_regions: regions
            .iter()
            .filter(|it| it.text("state") == "orphaned")
            .count() as u64,
        pinned_bytes: sum(regions.iter().map(|it| it.number("pinned_bytes"))),
        distinct_bytes: distinct_bytes(regions),
        gpus: names("gpu").map(|uuid| devices.gpu(uuid)).collect(),
        nics: names("device")
            .map(|address| devices.nic(address))
            .collect(),
        owner: Owner::default(),
    }
}

fn gpus(regions: &[Record<'_>], devices: &Devices) -> Vec<Gpu> {
    let pinned = regions.iter().filter(|it| it.number("pinned_bytes") > 0);
    let by_gpu = group(pinned.map(|it| match it.get("gpu") {
        None | Some("none") => ("unknown", (it.number("pid"), it)),
        Some(uuid) => (uuid, (it.number("pid"), it)),
    }));
    let gpu = |(uuid, regions): (&str, Vec<_>)| Gpu {
        gpu: devices.gpu(uuid),
        distinct_bytes: sum(group(regions).values().map(|own| distinct_bytes(own))),
        bar1_bytes: devices.bar1_bytes(uuid),
    };
    let mut gpus: Vec<_> = by_gpu.into_iter().map(gpu).collect();
    gpus.sort_by_key(|it| Reverse(it.distinct_bytes));
    gpus
}

fn by_process_and_nic(mrs: &[(Option<u64>, &Mr)], processes: &Processes<'_>) -> Vec<MemoryRegions> {
    let groups = group(mrs.iter().map(|(pid, mr)| ((*pid, &mr.nic), mr.bytes)));
    let rows = groups.into_iter().map(|((pid, nic), sizes)| {
        let owner = owner(pid, true, processes);
        MemoryRegions {
            pid,
            comm: pid
                .filter(|_| owner.has_ended == Some(false))
                .map(|pid| processes.comm(pid)),
            nic: nic.clone(),
            count: sizes.len() as u64,
            bytes: (!sizes.contains(&0)).then(|| sum(sizes.into_iter())),
            owner,
        }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|it| Reverse(it.bytes));
    rows
}

/// Unless `is_held`, the regions are all orphans, which no process holds.
fn owner(pid: Option<u64>, is_held: bool, processes: &Processes<'_>) -> Owner {
    let mut owner = Owner {
        has_ended: pid.map_or(Some(true), |pid| processes.has_ended(pid)),
        ..Owner::default()
    };
    match (pid, owner.has_ended) {
        (Some(pid), Some(false)) => {
            owner.workload = processes.workload(pid);
            owner.uid = processes.uid(pid);
            owner.has_environment = processes.has_environment(pid);
        }
        (_, Some(true)) if is_held => {
            owner.held_by = processes.holders().to_vec();
            let mut workloads = owner.held_by.iter().map(|it| it.workload.clone());
            owner.workload = workloads.all_equal_value().unwrap_or_default();
        }
        _ => {}
    }
    owner
}
