// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One node's part in the allocation's test: whom it meets, and where its results go.

use super::clock::Clock;
use super::job::{Job, ROUNDS};
use super::suspects::Results;
use crate::channel::{self, Channel};
use crate::pair::Role;
use anyhow::{ensure, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{mpsc, Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

/// How many nodes are called at once, in the search for a collector.
const MAX_CALLS: usize = 16;

#[derive(Clone, Copy, Deserialize, Serialize)]
enum Purpose {
    Round(u32),
    Results,
}

/// What the callers have brought.
#[derive(Default)]
struct Inbox {
    /// By round.
    partners: BTreeMap<u32, Channel>,
    /// By node.
    results: BTreeMap<usize, Results>,
    /// The results are on their way to another node, or into the report.
    is_closed: bool,
}

pub struct Task {
    pub job: Job,
    pub clock: Clock,
    inbox: Mutex<Inbox>,
    has_news: Condvar,
}

impl Task {
    pub fn start(job: Job, clock: Clock, progress: fn(&str)) -> Result<Arc<Self>> {
        let task = Arc::new(Self {
            job,
            clock,
            inbox: Mutex::default(),
            has_news: Condvar::new(),
        });
        let (job, server) = (&task.job, task.clone());
        let addresses = rs_peermem_server::any_address(job.port_of(job.index));
        // A caller whose call fails tries again, or goes elsewhere.
        let serve = move |purpose, channel| drop(server.serve(purpose, channel));
        channel::listen(&addresses, job.token.clone(), usize::MAX, progress, serve)?;
        Ok(task)
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().expect("no holder panics")
    }

    /// Waits until `is_ready`, or until `deadline`, which moves if the clock is set.
    fn wait(
        &self,
        deadline: impl Fn() -> Instant,
        is_ready: impl Fn(&Inbox) -> bool,
    ) -> MutexGuard<'_, Inbox> {
        let mut inbox = self.inbox();
        while let Some(left) = deadline()
            .checked_duration_since(Instant::now())
            .filter(|_| !is_ready(&inbox))
        {
            inbox = self
                .has_news
                .wait_timeout(inbox, left)
                .expect("no holder panics")
                .0;
        }
        inbox
    }

    fn swap_ages(&self, channel: &mut Channel) -> Result<()> {
        channel.send(&self.clock.age())?;
        self.clock.hear(channel.receive::<Duration>()?);
        Ok(())
    }

    fn serve(&self, purpose: Purpose, mut channel: Channel) -> Result<()> {
        self.swap_ages(&mut channel)?;
        match purpose {
            Purpose::Round(round) => self
                .inbox()
                .partners
                .extend((round < ROUNDS).then_some((round, channel))),
            Purpose::Results => self.take_results(channel)?,
        }
        self.has_news.notify_all();
        Ok(())
    }

    fn take_results(&self, mut channel: Channel) -> Result<()> {
        channel.set_deadline(self.clock.end_of_collection());
        let mut brought = BTreeMap::new();
        while let Some((node, results)) = channel.receive::<Option<(usize, Results)>>()? {
            ensure!(node < self.job.nodes.len());
            brought.insert(node, results);
        }
        // Under the lock, so that this task cannot end with the results and leave no receipt.
        let mut inbox = self.inbox();
        ensure!(!inbox.is_closed);
        inbox.results.append(&mut brought);
        channel.send(&"received")
    }

    /// Calls all of `nodes`, and returns the first that answers. No look-up of a name outlasts the
    /// deadline.
    fn call(
        self: &Arc<Self>,
        nodes: Range<usize>,
        purpose: Purpose,
        deadline: Instant,
    ) -> Option<Channel> {
        let (answered, answers) = mpsc::channel();
        for node in nodes {
            let (task, answered) = (self.clone(), answered.clone());
            thread::spawn(move || {
                let mut channel = task.job.call(node, purpose, deadline).ok()?;
                task.swap_ages(&mut channel).ok()?;
                answered.send(channel).ok()
            });
        }
        drop(answered);
        answers
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .ok()
    }

    /// `None` unless both nodes are ready in time.
    pub fn meet(self: &Arc<Self>, partner: usize, round: u32) -> Option<(Channel, Role)> {
        let deadline = || self.clock.last_start_of(round);
        let (mut channel, role) = if self.job.index < partner {
            (
                self.call(partner..partner + 1, Purpose::Round(round), deadline())?,
                Role::Caller,
            )
        } else {
            let mut inbox = self.wait(deadline, |inbox| inbox.partners.contains_key(&round));
            (inbox.partners.remove(&round)?, Role::Listener)
        };
        // The first word may be from a partner that has since given up. The second is not.
        for deadline in [deadline(), deadline() + self.clock.grace()] {
            channel.set_deadline(deadline);
            channel
                .send(&"ready")
                .and_then(|()| channel.receive::<String>())
                .ok()?;
        }
        Some((channel, role))
    }

    /// Returns every node's results on the lowest node that is there, and `None` on the others.
    ///
    /// A node passes all that it has to any lower one that answers, and keeps looking for one until
    /// the end. So the results reach the lowest node even if that starts late.
    pub fn collect(self: &Arc<Self>, own: Results) -> Option<BTreeMap<usize, Results>> {
        self.inbox().results.insert(self.job.index, own);
        let (end, index) = (|| self.clock.end_of_collection(), self.job.index);
        let others = (1..index)
            .step_by(MAX_CALLS)
            .map(|first| first..index.min(first + MAX_CALLS));
        let mut candidates = std::iter::once(0..index.min(1)).chain(others).cycle();
        loop {
            let pause = Instant::now() + self.clock.patience();
            let collector = candidates
                .next()
                .and_then(|nodes| self.call(nodes, Purpose::Results, pause.min(end())));
            if collector.is_some_and(|channel| self.hand_over(channel)) {
                return None;
            }
            let is_complete = |inbox: &Inbox| inbox.results.len() == self.job.nodes.len();
            let mut inbox = self.wait(|| pause.min(end()), is_complete);
            if is_complete(&inbox) || Instant::now() >= end() {
                inbox.is_closed = true;
                return Some(std::mem::take(&mut inbox.results));
            }
        }
    }

    fn hand_over(&self, mut channel: Channel) -> bool {
        let results = {
            let mut inbox = self.inbox();
            inbox.is_closed = true;
            std::mem::take(&mut inbox.results)
        };
        channel.set_deadline(self.clock.end_of_collection());
        let receipt = results
            .iter()
            .map(Some)
            .chain([None])
            .try_for_each(|message| channel.send(&message))
            .and_then(|()| channel.receive::<String>());
        if receipt.is_err() {
            let mut inbox = self.inbox();
            (inbox.results, inbox.is_closed) = (results, false);
        }
        receipt.is_ok()
    }
}
