// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `selftest --slurm`: one task on each node tests the whole allocation.
//!
//! Each node tests itself, and then meets one partner in each of three rounds. Every node works the
//! schedule out for itself, so that none depends on a coordinator. A round starts as soon as both
//! partners are ready. The lowest node that is there collects the results.

mod clock;
mod job;
pub mod summary;
mod suspects;
mod task;

use crate::options::Options;
use crate::report::Run;
use crate::{loopback, pair, worker};
use anyhow::{ensure, Result};
use clock::Clock;
use job::{Job, ROUNDS};
use std::sync::Arc;
use summary::Summary;
use suspects::Results;
use task::Task;

/// Returns the summary on the one node that collects it. The nodes listen from `first_port` on.
pub fn run(options: &Options, first_port: u16) -> Option<Summary> {
    test(options, first_port).unwrap_or_else(|error| Some(Summary::of_error(&error)))
}

fn test(options: &Options, first_port: u16) -> Result<Option<Summary>> {
    let clock = Clock::new(options.start, options.timeout);
    let task = Task::start(Job::from_environment(first_port)?, clock, options.progress)?;
    let nodes = &task.job.nodes;
    // Only one node shows progress, however many there are.
    let announce = if task.job.index == 0 {
        options.progress
    } else {
        |_: &str| ()
    };

    announce(&format!("Testing each of {} nodes by itself", nodes.len()));
    let mut results = Results {
        alone: test_alone(&task, options),
        with: Vec::new(),
        missed: Vec::new(),
    };
    for round in 0..ROUNDS {
        announce(&format!("Round {} of {ROUNDS}", round + 1));
        let Some(partner) = task.job.partner(round) else {
            continue;
        };
        match test_with(&task, partner, round, options) {
            Some(run) => results.with.push((partner, run)),
            None => results.missed.push(partner),
        }
    }
    announce("Collecting the results");
    let Some(all) = task.collect(results) else {
        return Ok(None);
    };
    ensure!(
        all.len() > 1 || nodes.len() <= 2,
        "no other node has answered {}: they are absent or unreachable, or ended before this task \
         began",
        nodes[task.job.index]
    );
    Ok(Some(Summary::of(nodes, &all)))
}

fn test_alone(task: &Task, options: &Options) -> Run {
    // A transfer within a node crosses the NIC's PCIe link twice, and so is slower.
    let settings = Options {
        min_bandwidth: None,
        ..options.clone()
    };
    let mut run = worker::supervise(
        options.start + task.clock.slot(),
        |_| (),
        move |log| loopback::run(&settings, log),
    );
    run.tests.retain(|test| !test.is_far);
    run.judged_by(options)
}

/// `None` if the two did not meet.
fn test_with(task: &Arc<Task>, partner: usize, round: u32, options: &Options) -> Option<Run> {
    let (mut channel, role) = task.meet(partner, round)?;
    let (deadline, settings) = (task.clock.end_of(round), options.clone());
    channel.set_deadline(deadline);
    let run = worker::supervise(
        deadline + task.clock.grace(),
        |_| (),
        move |log| pair::run(channel, role, &settings, log),
    );
    Some(run.judged_by(options))
}
