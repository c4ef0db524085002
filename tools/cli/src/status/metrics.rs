// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem status --prometheus`.

use crate::output::Page;
use rs_peermem_doctor::usage::Status;
use rs_peermem_host::group;

pub fn metrics(status: &Status<'_>) -> Page {
    let (mut page, counts) = (Page::default(), &status.counters);
    page.gauge("up", "Whether the module is loaded")
        .set(status.loaded);
    if !status.loaded {
        return page;
    }
    let build = [
        ("version", status.version),
        ("runtime", status.runtime),
        ("backends", &status.backends.join(",")),
    ];
    page.gauge("info", "The module's build").add(&build, true);
    for (key, help) in [
        ("regions", "Live regions"),
        ("pinned_bytes", "GPU memory that is pinned"),
    ] {
        page.gauge(key, help).set(counts[key]);
    }
    for (key, help) in [
        ("registered", "Mappings for a NIC"),
        ("shared", "Regions that shared an earlier pin"),
        (
            "revoked",
            "Regions whose memory was freed under a callback pin",
        ),
        ("failed", "Requests that failed"),
        (
            "declined",
            "Requests that were left to other peer-memory clients",
        ),
    ] {
        page.counter(key, help).set(counts[key]);
    }
    let help = "Requests that failed or were declined, by cause";
    let mut metric = page.counter("refusals", help);
    for (cause, count) in &status.causes {
        metric.add(&[("cause", cause)], *count);
    }
    if let Some(count) = counts.get("orphaned") {
        let help = "Regions that stayed pinned after their MRs ended";
        page.gauge("orphaned_regions", help).set(*count);
    }

    if let Some(gpus) = &status.gpus {
        let mut metric = page.gauge("gpu_distinct_bytes", "Pinned memory, counted once, by GPU");
        for it in gpus {
            metric.add(&[("gpu", &it.gpu)], it.distinct_bytes);
        }
        let help = "The size of BAR1, for each GPU with pinned memory";
        let mut metric = page.gauge("gpu_bar1_bytes", help);
        for (gpu, size) in gpus.iter().filter_map(|it| Some((&it.gpu, it.bar1_bytes?))) {
            metric.add(&[("gpu", gpu)], size);
        }
    }
    let mut metric = page.gauge("user_pinned_bytes", "GPU memory that is pinned, by user");
    for (uid, sizes) in group(status.processes.iter().map(|it| (it.uid, it.pinned_bytes))) {
        let sum = sizes.into_iter().fold(0, u64::saturating_add);
        metric.add(&[("uid", &uid.to_string())], sum);
    }
    page
}
