// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs tests in a thread, so that a time limit holds even if a driver never returns.

use crate::report::{Run, Test};
use anyhow::Result;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Instant;

enum Event {
    Begun(Box<Test>),
    Ended(Box<Test>),
    Finished(Result<()>),
}

/// The thread's line to its supervisor.
pub struct Log {
    events: Sender<Event>,
    progress: fn(&str),
}

impl Log {
    /// Reports the test as it is, runs it, and reports it again. Fails once time has run out.
    pub fn record(
        &self,
        (number, total): (usize, usize),
        mut test: Test,
        run: impl FnOnce(&mut Test),
    ) -> Result<()> {
        if !test.is_far {
            (self.progress)(&format!(
                "[{number}/{total}] {}, by {}",
                test.title(),
                test.route.name()
            ));
        }
        self.events.send(Event::Begun(test.clone().into()))?;
        run(&mut test);
        Ok(self.events.send(Event::Ended(test.into()))?)
    }
}

pub fn supervise(
    deadline: Instant,
    progress: fn(&str),
    work: impl FnOnce(&Log) -> Result<()> + Send + 'static,
) -> Run {
    let (events, received) = mpsc::channel();
    thread::spawn(move || {
        let log = Log { events, progress };
        // The supervisor has gone if time ran out.
        let _ = log.events.send(Event::Finished(work(&log)));
    });
    let mut run = Run::default();
    loop {
        match received.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Event::Begun(test)) => run.tests.push(*test),
            Ok(Event::Ended(test)) => {
                run.tests.pop();
                run.tests.push(*test);
            }
            Ok(Event::Finished(result)) => {
                run.error = result.err().map(|error| format!("{error:#}"));
                return run;
            }
            Err(error) => {
                run.timed_out = error == RecvTimeoutError::Timeout;
                run.error = (!run.timed_out).then(|| "the test's thread has died".into());
                return run;
            }
        }
    }
}
