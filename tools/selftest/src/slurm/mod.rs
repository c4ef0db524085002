// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `selftest --slurm`: one task on each node tests the whole allocation.
//!
//! Each node tests itself, and then meets one partner in each of three rounds. Every node works the
//! schedule out for itself, so that none depends on a coordinator. The first node that is alive
//! collects the results.
//!
//! The time limit is split into equal slots, one for each round. A round starts as soon as both
//! partners are ready, and is given up at the end of its slot. So a node that waits in vain for one
//! partner still has a whole slot for the next.

mod job;
pub mod summary;
mod suspects;

use crate::channel::{self, Channel, GRACE};
use crate::options::Options;
use crate::pair::{self, Role};
use crate::report::Run;
use crate::{loopback, worker};

use anyhow::{Context, Result};
use job::{Job, ROUNDS};
use rustix::process::{self, Resource, Rlimit};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use summary::Summary;
use suspects::Results;

/// The node's own test, the rounds, and the collection.
const SLOTS: u32 = ROUNDS + 2;
/// How long a node that may be dead is tried as the collector.
const COLLECTOR_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
enum Purpose {
    Round(u32),
    Results { of_node: usize },
}

struct Task<'a> {
    job: Job,
    options: &'a Options,
    start: Instant,
    callers: Receiver<(Purpose, Channel)>,
    /// Callers that came before this node was ready for them.
    waiting: BTreeMap<Purpose, Channel>,
}

/// Returns the summary on the one node that collects it. The nodes listen from `first_port` on.
pub fn run(options: &Options, first_port: u16) -> Option<Summary> {
    test(options, first_port).unwrap_or_else(|error| Some(Summary::of_error(&error)))
}

fn test(options: &Options, first_port: u16) -> Result<Option<Summary>> {
    let job = Job::from_environment(first_port)?;
    // The collector may hold a socket for every node.
    let files = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    );
    let own = channel::any_address(job.port_of(job.index));
    let mut task = Task {
        callers: channel::listen(&own, job.token.clone(), usize::MAX, options.progress)?.1,
        job,
        options,
        start: Instant::now(),
        waiting: BTreeMap::new(),
    };
    let mut results = Results {
        alone: task.test_alone(),
        with: Vec::new(),
    };
    for round in 0..ROUNDS {
        task.announce(&format!("Round {} of {ROUNDS}", round + 1));
        if let Some(partner) = task.job.partner(round) {
            results.with.push((partner, task.test_with(partner, round)));
        }
    }
    if task.hand_over(&results) {
        return Ok(None);
    }
    task.announce("Collecting the results");
    let all = task.collect(results);
    Ok(Some(Summary::of(&task.job.nodes, &all)))
}

impl Task<'_> {
    fn end_of_slot(&self, slot: u32) -> Instant {
        self.start + self.options.timeout * (slot + 1) / SLOTS
    }

    /// Only one node shows progress, however many there are.
    fn announce(&self, text: &str) {
        if self.job.index == 0 {
            (self.options.progress)(text);
        }
    }

    fn test_alone(&self) -> Run {
        self.announce(&format!(
            "Testing each of {} nodes by itself",
            self.job.nodes.len()
        ));
        // A transfer within a node crosses the NIC's PCIe link twice, and so is slower.
        let options = Options {
            min_bandwidth: None,
            ..self.options.clone()
        };
        let mut run = worker::supervise(
            self.end_of_slot(0),
            |_| (),
            move |log| loopback::run(&options, log),
        );
        run.tests.retain(|test| !test.is_far);
        run.judged_by(self.options)
    }

    fn test_with(&mut self, partner: usize, round: u32) -> Run {
        let (purpose, deadline) = (Purpose::Round(round), self.end_of_slot(round + 1));
        let (channel, role) = match self.job.index < partner {
            true => (self.job.call(partner, purpose, deadline), Role::Caller),
            false => (
                self.await_caller(purpose, deadline)
                    .context("the partner has not called"),
                Role::Listener,
            ),
        };
        let options = self.options.clone();
        worker::supervise(
            deadline + GRACE,
            |_| (),
            move |log| {
                let mut channel = channel?;
                channel.set_deadline(deadline);
                pair::run(channel, role, &options, log)
            },
        )
        .judged_by(self.options)
    }

    fn await_caller(&mut self, wanted: Purpose, deadline: Instant) -> Option<Channel> {
        while !self.waiting.contains_key(&wanted) {
            let (purpose, channel) = self.next_caller(deadline)?;
            self.waiting.insert(purpose, channel);
        }
        self.waiting.remove(&wanted)
    }

    fn next_caller(&self, deadline: Instant) -> Option<(Purpose, Channel)> {
        self.callers
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .ok()
    }

    /// Sends the results to the first node that answers. Fails if none before this one does.
    fn hand_over(&self, results: &Results) -> bool {
        let purpose = Purpose::Results {
            of_node: self.job.index,
        };
        (0..self.job.index).any(|collector| {
            // A node may start late, and is given the whole of the first slot.
            let deadline = self.end_of_slot(0).max(Instant::now() + COLLECTOR_LIMIT);
            self.job
                .call(collector, purpose, deadline)
                .is_ok_and(|mut channel| {
                    channel.set_deadline(self.end_of_slot(SLOTS));
                    channel.send(results).is_ok()
                })
        })
    }

    fn collect(&mut self, own: Results) -> BTreeMap<usize, Results> {
        let mut all = BTreeMap::from([(self.job.index, own)]);
        let deadline = self
            .end_of_slot(SLOTS - 1)
            .max(Instant::now() + COLLECTOR_LIMIT);
        while all.len() < self.job.nodes.len() {
            let caller = self
                .waiting
                .pop_first()
                .or_else(|| self.next_caller(deadline));
            let Some((purpose, mut channel)) = caller else {
                break;
            };
            if let Purpose::Results { of_node } = purpose {
                channel.set_deadline(Instant::now() + COLLECTOR_LIMIT);
                let results = channel
                    .receive()
                    .ok()
                    .filter(|_| of_node < self.job.nodes.len());
                all.extend(results.map(|results| (of_node, results)));
            }
        }
        all
    }
}
