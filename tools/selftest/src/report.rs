// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The result of a selftest on one node, or between two.

use crate::memory::Registration;
use crate::options::Options;
use crate::outcome::Outcome;
use itertools::Itertools;
use rs_peermem_host::facts::Running;
use rs_peermem_host::{bytes, Host};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// One end of a test.
#[derive(Clone, Deserialize, Serialize)]
pub struct End {
    pub gpu: i32,
    pub gpu_name: String,
    pub gpu_pci: String,
    pub nic: String,
    pub port: u8,
    pub link_layer: String,
    #[serde(default)]
    pub gpu_lacks_gpudirect: bool,
}

/// Which part a failure between two nodes points to.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Host memory fails too.
    Fabric,
    GpuPath,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Test {
    #[serde(flatten)]
    pub end: End,
    /// `None` within one node.
    pub peer: Option<End>,
    pub route: Registration,
    #[serde(flatten)]
    pub outcome: Outcome,
    pub fault: Option<Fault>,
    /// The NIC is not among the GPU's nearest, and so the pair was skipped.
    #[serde(skip)]
    pub is_far: bool,
}

impl Test {
    /// Its outcome is the one to report if it never ends.
    pub fn new(end: End, peer: Option<End>, route: Registration) -> Self {
        Self {
            end,
            peer,
            route,
            outcome: Outcome::Failed {
                reason: "the time limit ran out".into(),
            },
            fault: None,
            is_far: false,
        }
    }

    /// Such as `GPU0 mlx5_0:1`, followed by the peer's.
    pub fn title(&self) -> String {
        let name = |end: &End| format!("GPU{}  {}:{}", end.gpu, end.nic, end.port);
        let ends = [&self.end].into_iter().chain(&self.peer);
        ends.map(name).join(" <-> ")
    }

    pub fn result(&self) -> String {
        match (&self.outcome, self.fault) {
            (Outcome::Passed(figures), _) => {
                let large = figures
                    .large_region_bytes
                    .zip(figures.large_register_microseconds);
                let large =
                    large.map(|(size, time)| format!("; {} unaligned in {time} us", bytes(size)));
                format!(
                    "passed: wrote {}/s, read {}/s, registered in {} us{}",
                    bytes(figures.write_bytes_per_second),
                    bytes(figures.read_bytes_per_second),
                    figures.register_microseconds,
                    large.unwrap_or_default()
                )
            }
            (Outcome::Failed { reason }, None) => format!("FAILED: {reason}"),
            (Outcome::Failed { reason }, Some(Fault::Fabric)) => {
                format!("FAILED in the fabric: {reason}")
            }
            (Outcome::Failed { reason }, Some(Fault::GpuPath)) => {
                format!("FAILED in the GPU path: {reason}")
            }
            (Outcome::Skipped(skip), _) => format!("skipped: {skip}"),
        }
    }
}

/// What a run of tests came to.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Run {
    pub timed_out: bool,
    /// Why the tests could not start, or could not go on.
    pub error: Option<String>,
    pub tests: Vec<Test>,
    /// The required routes that were not tried on some GPU, each with the reason.
    #[serde(default)]
    pub unmet: Vec<String>,
    /// Host memory is required, and so counts as a GPU's.
    #[serde(default)]
    pub counts_host_memory: bool,
}

impl Run {
    pub(crate) fn judged_by(mut self, options: &Options) -> Self {
        self.counts_host_memory = options.requires_host_memory();
        let gpus: BTreeSet<i32> = self.tests.iter().map(|test| test.end.gpu).collect();
        for (route, gpu) in options.required.iter().cartesian_product(&gpus) {
            let mut tests = self.tests.iter().filter(|test| {
                test.end.gpu == *gpu && test.route.route() == *route && !test.is_far
            });
            let is_moot = |test: &Test| test.outcome.skip().is_some_and(|skip| !skip.is_prevented);
            if tests.clone().all(is_moot) {
                let reason = tests.next().map_or("not tried".into(), Test::result);
                let line = format!(
                    "{} is required, and on GPU{gpu} it was {reason}",
                    route.name()
                );
                self.unmet.push(line);
            }
        }
        self
    }

    /// Whether the test shows that a GPU's data can move.
    pub fn counts(&self, test: &Test) -> bool {
        test.outcome.has_passed() && (test.route != Registration::Host || self.counts_host_memory)
    }

    pub fn has_moved_gpu_data(&self) -> bool {
        self.tests.iter().any(|test| self.counts(test))
    }

    /// Whether it shows a fault. An error that kept it from starting does not.
    pub fn has_failed(&self) -> bool {
        self.timed_out
            || self.error.is_some() && !self.tests.is_empty()
            || !self.unmet.is_empty()
            || self.tests.iter().any(|test| test.outcome.has_failed())
    }

    /// Why a test that applies could not run.
    pub fn obstacle(&self) -> Option<&str> {
        let mut skips = self.tests.iter().filter_map(|test| test.outcome.skip());
        skips
            .find(|skip| skip.is_prevented)
            .map(|skip| &*skip.reason)
    }

    /// Whether all is well. `None` if that cannot be told.
    pub fn verdict(&self) -> Option<bool> {
        let lacks_gpudirect =
            |test: &Test| test.end.gpu_lacks_gpudirect && !self.counts_host_memory;
        if self.has_failed() {
            Some(false)
        } else if self.error.is_some() || self.obstacle().is_some() {
            None
        } else if self.has_moved_gpu_data() {
            Some(true)
        } else {
            self.tests.iter().any(lacks_gpudirect).then_some(false)
        }
    }
}

/// The routes, by what came of their tests.
#[derive(Default, Serialize)]
pub struct Tally {
    /// Some test passed, and none failed.
    pub passed: Vec<Registration>,
    pub failed: Vec<Registration>,
    pub not_tried: Vec<Registration>,
}

impl Tally {
    pub fn of<'a>(tests: impl Iterator<Item = &'a Test> + Clone) -> Self {
        let mut tally = Self::default();
        for route in Registration::ALL {
            let own = tests.clone().filter(|test| test.route == route);
            let any = |is_it: fn(&Outcome) -> bool| own.clone().any(|test| is_it(&test.outcome));
            if any(Outcome::has_failed) {
                tally.failed.push(route);
            } else if any(Outcome::has_passed) {
                tally.passed.push(route);
            } else if route != Registration::Host || any(|_| true) {
                tally.not_tried.push(route);
            }
        }
        tally
    }
}

#[derive(Deserialize, Serialize)]
pub struct Report {
    schema: u32,
    version: String,
    pub kernel: Option<String>,
    pub driver_version: Option<String>,
    driver_is_open: Option<bool>,
    pub clients: Vec<String>,
    pub rs_peermem_backend: Option<String>,
    pub transfer_bytes: u32,
    pub passed: bool,
    #[serde(flatten)]
    pub run: Run,
}

impl Report {
    pub fn new(run: Run, transfer_bytes: u32) -> Self {
        let host = Host::new("/");
        let running = Running::of(&host);
        Self {
            schema: 1,
            version: env!("CARGO_PKG_VERSION").into(),
            kernel: host.running_kernel().ok(),
            clients: running.clients().into_iter().map(Into::into).collect(),
            driver_version: running.driver_version,
            driver_is_open: running.driver_is_open,
            rs_peermem_backend: running.rs_peermem_backend,
            transfer_bytes,
            passed: run.verdict() == Some(true),
            run,
        }
    }
}
