// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem status`, for people.

use crate::output::Page;
use anstyle::{AnsiColor, Style};
use rs_peermem_doctor::usage::{Owner, Status};
use rs_peermem_host::bytes;
use std::time::UNIX_EPOCH;

const FAILURES_SHOWN: usize = 10;
const ALARM: Style = AnsiColor::Yellow.on_default().bold();

fn list(names: &[String]) -> String {
    match names {
        [] => "-".into(),
        _ => names.join(","),
    }
}

fn holders(owner: &Owner) -> String {
    let names: Vec<String> = owner.held_by.iter().map(ToString::to_string).collect();
    match &names[..] {
        [] => "A child, or another process that got its descriptors, still holds its regions; run \
               this as root to find it."
            .into(),
        _ => format!("Its regions are still held by {}.", names.join(" or ")),
    }
}

pub fn page(status: &Status<'_>) -> Page {
    let mut page = Page::default();
    match status.loaded {
        true => describe_module(status, &mut page),
        false => {
            page.line("rs_peermem is not loaded. `rs-peermem doctor` says what works without it.")
        }
    }
    describe_regions(status, &mut page);
    describe_nics(status, &mut page);
    describe_failures(status, &mut page);
    if !status.not_known.is_empty() {
        page.line("");
        page.line("Not known:");
        page.lines(status.not_known.iter().map(|line| format!("  {line}")));
    }
    if let Some(job) = &status.job {
        page.line("");
        page.line(match job.holds_memory {
            Some(true) => format!("Job {} still holds registered memory.", job.id),
            Some(false) => format!("Job {} holds no registered memory.", job.id),
            None => format!(
                "Whether job {} holds registered memory cannot be told: some regions cannot be \
                 seen, or their job cannot.",
                job.id
            ),
        });
    }
    page
}

fn describe_module(status: &Status<'_>, page: &mut Page) {
    let (backends, pins) = (status.backends.join(" and "), status.pins.join(" and "));
    let count = &status.counters;
    page.line(format!(
        "rs_peermem {}: {backends} backend, {pins} pins, {} runtime",
        status.version, status.runtime
    ));
    page.line(match count["regions"] {
        0 => "Nothing is pinned through the module. CUDA's own dma-bufs do not pass through it."
            .into(),
        regions => format!(
            "Pinned through the module: {} in {regions} region{}, each counted in full",
            bytes(count["pinned_bytes"]),
            if regions == 1 { "" } else { "s" }
        ),
    });
    let totals =
        ["registered", "revoked", "failed", "declined"].map(|key| format!("{} {key}", count[key]));
    page.line(format!("Since the load: {}", totals.join(", ")));
    if let shared @ 1.. = count["shared"] {
        page.line(format!("Regions that shared an earlier pin: {shared}"));
    }
}

fn describe_regions(status: &Status<'_>, page: &mut Page) {
    let rows = status.gpus.iter().flatten().map(|it| {
        let bar1 = it.bar1_bytes.map_or("unknown".into(), bytes);
        [it.gpu.clone(), bytes(it.distinct_bytes), bar1]
    });
    page.section(["GPU", "DISTINCT", "BAR1"], rows);
    let heading = [
        "PID", "UID", "COMMAND", "REGIONS", "DISTINCT", "GPU", "NICS", "JOB",
    ];
    let rows = status.processes.iter().map(|it| {
        [
            it.pid.to_string(),
            it.uid.to_string(),
            it.comm.into(),
            it.regions.to_string(),
            bytes(it.distinct_bytes),
            list(&it.gpus),
            list(&it.nics),
            it.owner.workload.to_string(),
        ]
    });
    page.section(heading, rows);
    for it in &status.processes {
        if it.owner.has_ended == Some(true) && it.regions > it.orphaned_regions {
            let holders = holders(&it.owner);
            page.line(format!("{}[{}] has ended. {holders}", it.comm, it.pid));
        }
        if it.orphaned_regions > 0 {
            let text = format!(
                " {} of the regions of {}[{}] stayed pinned after their MRs ended. Freeing the \
                 memory ends a callback pin; a persistent one needs a reload of the GPU driver.",
                it.orphaned_regions, it.comm, it.pid
            );
            page.styled(&[(ALARM, "ORPHANED:"), (Style::new(), &text)]);
        }
    }
}

fn describe_nics(status: &Status<'_>, page: &mut Page) {
    let regions = status.memory_regions.as_deref().unwrap_or_default();
    let rows = regions.iter().map(|it| {
        [
            it.pid.map_or("-".into(), |pid| pid.to_string()),
            it.comm.clone().unwrap_or("(ended)".into()),
            it.nic.clone(),
            it.count.to_string(),
            it.bytes.map_or("unknown".into(), bytes),
            it.owner.workload.to_string(),
        ]
    });
    page.section(["PID", "COMMAND", "NIC", "MRS", "BYTES", "JOB"], rows);
    if let Some(it) = regions.iter().find(|it| it.owner.has_ended == Some(true)) {
        page.line(format!(
            "A thread or process that made MRs has ended. {}",
            holders(&it.owner)
        ));
    }
    if !regions.is_empty() {
        page.line("The kernel does not say which MRs are of GPU memory, and lists no DEVX umem.");
    }

    let buffers = status.cuda_dma_bufs.as_deref();
    let rows = buffers.into_iter().flatten().map(|it| {
        let nic = it.nic.clone().unwrap_or("(none)".into());
        [nic, it.count.to_string(), bytes(it.bytes)]
    });
    page.section(["NIC", "CUDA'S DMA-BUFS", "BYTES"], rows);
    match buffers {
        Some([]) => page.line("The GPU driver has exported no dma-buf."),
        Some(_) => page.line(
            "These are GPU memory, of the whole host. The kernel does not say whose, or on which \
             GPU.",
        ),
        None => {}
    }
}

fn describe_failures(status: &Status<'_>, page: &mut Page) {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    for it in &status.failures[status.failures.len().saturating_sub(FAILURES_SHOWN)..] {
        let when = match now.saturating_sub(it.time) {
            seconds @ ..120 => format!("{seconds} seconds"),
            seconds @ ..7200 => format!("{} minutes", seconds / 60),
            seconds => format!("{} hours", seconds / 3600),
        };
        page.line("");
        page.line(format!(
            "{when} ago, {}[{}] asked for {} at {}: {} {} ({})",
            it.comm,
            it.pid,
            bytes(it.length),
            it.address,
            it.step,
            it.outcome,
            it.cause
        ));
        page.line(format!("  {}", it.explanation));
    }
}
