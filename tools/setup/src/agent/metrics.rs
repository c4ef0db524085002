// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The agent's metrics. One reading serves all the scrapes that wait for it.

use crate::command;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// Prometheus waits for 10 seconds by default.
const SCRAPE_LIMIT: Duration = Duration::from_secs(8);
/// After this long `timeout` kills a command, so that a later scrape can try again.
const COMMAND_LIMIT: &str = "60s";
/// However often they are asked for, the metrics are read no more often than this.
const LIFE: Duration = Duration::from_secs(10);

type Reading = Result<String, String>;

enum State {
    Unread,
    Reading,
    Read(Instant, Reading),
}

pub struct Metrics {
    read: Arc<dyn Fn() -> Reading + Send + Sync>,
    state: Arc<(Mutex<State>, Condvar)>,
    limit: Duration,
}

impl Metrics {
    pub fn of_this_node() -> Self {
        Self::new(read_this_node, SCRAPE_LIMIT)
    }

    pub fn new(read: impl Fn() -> Reading + Send + Sync + 'static, limit: Duration) -> Self {
        Self {
            read: Arc::new(read),
            state: Arc::new((Mutex::new(State::Unread), Condvar::new())),
            limit,
        }
    }

    /// A reading that outlasts the limit goes on, and serves the next scrape if that comes soon.
    pub fn get(&self) -> Reading {
        let mut state = self.state.0.lock().expect("no holder panics");
        let is_due = match &*state {
            State::Unread => true,
            State::Reading => false,
            State::Read(time, _) => time.elapsed() > LIFE,
        };
        if is_due {
            let (read, shared) = (self.read.clone(), self.state.clone());
            let reader = thread::Builder::new().spawn(move || {
                let reading = read();
                *shared.0.lock().expect("no holder panics") = State::Read(Instant::now(), reading);
                shared.1.notify_all();
            });
            reader.map_err(|error| format!("cannot start a thread: {error}"))?;
            *state = State::Reading;
        }
        let waited = self
            .state
            .1
            .wait_timeout_while(state, self.limit, |state| matches!(state, State::Reading));
        match &*waited.expect("no holder panics").0 {
            State::Read(_, reading) => reading.clone(),
            _ => Err(format!("the metrics were not read within {:?}", self.limit)),
        }
    }
}

fn read_this_node() -> Reading {
    let program = command::rs_peermem();
    let commands = [
        &["status", "--prometheus"][..],
        &["doctor", "--prometheus", "--for-node"],
    ];
    let run = |arguments: &&[&str]| {
        command::run(
            "timeout",
            &[&["--signal=KILL", COMMAND_LIMIT, &program], *arguments].concat(),
        )
    };
    commands
        .iter()
        .map(run)
        .collect::<Result<_, _>>()
        .map_err(|lines| lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_that_hangs_is_not_waited_for() {
        let metrics = Metrics::new(
            || loop {
                thread::park()
            },
            Duration::from_millis(1),
        );
        for _ in 0..2 {
            assert_eq!(
                metrics.get().unwrap_err(),
                "the metrics were not read within 1ms"
            );
        }
    }
}
