// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `rs-peermem status --prometheus`.

use crate::metrics::{Metrics, Sample};
use crate::output::Page;
use rs_peermem_doctor::usage::Status;
use std::collections::BTreeMap;

pub fn metrics(status: &Status<'_>) -> Page {
    let mut metrics = Metrics::default();
    metrics.gauge(
        "up",
        "Whether the module is loaded",
        [Sample::new(status.loaded)],
    );
    if !status.loaded {
        return metrics.0;
    }
    let info = Sample::new(true)
        .with("version", status.version)
        .with("runtime", status.runtime)
        .with("backends", &status.backends.join(","));
    metrics.gauge("info", "The module's build", [info]);
    let count = |key| [Sample::new(status.counters[key])];
    for (key, help) in [
        ("regions", "Live regions"),
        ("pinned_bytes", "GPU memory that is pinned"),
    ] {
        metrics.gauge(key, help, count(key));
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
        metrics.counter(key, help, count(key));
    }
    let causes = status
        .causes
        .iter()
        .map(|(cause, count)| Sample::new(*count).with("cause", cause));
    metrics.counter(
        "refusals",
        "Requests that failed or were declined, by cause",
        causes,
    );

    if status.counters.contains_key("orphaned") {
        metrics.gauge(
            "orphaned_regions",
            "Regions that stayed pinned after their MRs ended",
            count("orphaned"),
        );
    }
    if let Some(gpus) = &status.gpus {
        let distinct = gpus
            .iter()
            .map(|it| Sample::new(it.distinct_bytes).with("gpu", &it.gpu));
        metrics.gauge(
            "gpu_distinct_bytes",
            "Pinned memory, counted once, by GPU",
            distinct,
        );
        let bar1 = gpus
            .iter()
            .filter_map(|it| Some(Sample::new(it.bar1_bytes?).with("gpu", &it.gpu)));
        metrics.gauge(
            "gpu_bar1_bytes",
            "The size of BAR1, for each GPU with pinned memory",
            bar1,
        );
    }

    let mut users: BTreeMap<u64, u64> = BTreeMap::new();
    for process in &status.processes {
        let sum = users.entry(process.uid).or_default();
        *sum = sum.saturating_add(process.pinned_bytes);
    }
    let users = users
        .iter()
        .map(|(uid, sum)| Sample::new(*sum).with("uid", &uid.to_string()));
    metrics.gauge(
        "user_pinned_bytes",
        "GPU memory that is pinned, by user",
        users,
    );
    metrics.0
}
