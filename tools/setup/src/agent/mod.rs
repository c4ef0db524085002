// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `setup agent`: keeps the module in step with drivers that the Kubernetes Operators run.
//!
//! A loaded module holds both drivers, and so always suits them. The Operators unload it by name
//! before they replace either. So the agent has only to load it again when both are ready.

mod endpoint;
mod metrics;
mod module;
mod options;

use endpoint::Readiness;
pub use options::Options;
use rs_peermem_host::operators::Operator;
use rs_peermem_host::{Diagnostic, Host};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

const POLL: Duration = Duration::from_millis(500);
/// After a failure, unless a driver restarts first.
const RETRY: Duration = Duration::from_secs(30);
/// A driver pod that was killed leaves its flag behind. If the module disappears under such a
/// flag, the Operator is probably unloading the driver, and is given this long to finish.
const HOLD_OFF: Duration = Duration::from_secs(60);

/// When each Operator set its flag. A restart of a driver changes it.
type Flags = Vec<SystemTime>;

struct Agent<'a> {
    host: &'a Host,
    options: Options,
    is_stopping: Arc<AtomicBool>,
    /// The flags under which the module was last seen loaded.
    loaded_under: Option<Flags>,
    /// Nothing is tried before this time, while the flags stay as they are.
    paused: Option<(Instant, Flags)>,
    /// An earlier agent's module is still loaded, and differs from what this one would load.
    is_outdated: bool,
}

pub fn run(host: &Host, options: Options) -> Result<(), Diagnostic> {
    let mut agent = Agent {
        host,
        options,
        is_stopping: Arc::default(),
        loaded_under: None,
        paused: None,
        is_outdated: false,
    };
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, agent.is_stopping.clone())
            .expect("these signals can be caught");
    }
    let readiness = endpoint::serve(agent.options.port)?;
    agent.is_outdated = module::is_outdated(host, &agent.options.parameters());
    while !agent.is_stopping.load(Ordering::Relaxed) {
        agent.step(&readiness);
        thread::sleep(POLL);
    }
    eprintln!("rs_peermem: {}", module::unload(host));
    Ok(())
}

impl Agent<'_> {
    /// The error is the first Operator that is not ready.
    fn flags(&self) -> Result<Flags, Operator> {
        let operators = self.options.operators();
        operators
            .map(|operator| operator.ready_since(self.host).ok_or(operator))
            .collect()
    }

    fn step(&mut self, readiness: &Readiness) {
        if self.is_outdated && self.flags().is_ok() {
            let outcome = module::unload(self.host);
            if module::is_loaded(self.host) {
                return readiness.set(Ok(format!("an outdated module was {outcome}")));
            }
            self.loaded_under = None;
        }
        self.is_outdated &= module::is_loaded(self.host);
        if module::is_loaded(self.host) {
            self.loaded_under = self.flags().ok();
            return readiness.set(Ok("loaded".into()));
        }
        let loaded_under = self.loaded_under.take();
        let flags = match self.flags() {
            Ok(flags) => flags,
            Err(operator) => return readiness.set(Err(waiting_for(operator))),
        };
        if loaded_under.as_ref() == Some(&flags) {
            self.paused = Some((Instant::now() + HOLD_OFF, flags));
            return readiness.set(Err("something has unloaded the module; waiting for a \
                                      driver's restart, or for a minute"
                .into()));
        }
        if self
            .paused
            .as_ref()
            .is_some_and(|(until, under)| *under == flags && Instant::now() < *until)
        {
            return;
        }
        if let Err(refusal) = self.load(&flags) {
            self.paused = Some((Instant::now() + RETRY, flags));
            readiness.set(Err(format!("not loaded\n{refusal}")));
        }
    }

    /// An Operator clears its flag well before it unloads. A build takes longer than that, so the
    /// flags are read again just before the load, and once more after it.
    fn load(&mut self, flags: &Flags) -> Result<(), Diagnostic> {
        module::check_host(self.host)?;
        let built = module::build(self.host)?;
        let is_unchanged = || self.flags().is_ok_and(|now| now == *flags);
        if !is_unchanged() || self.is_stopping.load(Ordering::Relaxed) {
            return Ok(());
        }
        module::load(&built, &self.options.parameters())?;
        match is_unchanged() {
            true => self.loaded_under = Some(flags.clone()),
            false => eprintln!(
                "rs_peermem: a driver is restarting; {}",
                module::unload(self.host)
            ),
        }
        Ok(())
    }
}

fn waiting_for(operator: Operator) -> String {
    let value = match operator {
        Operator::Gpu => "hostGpuDriver",
        Operator::Network => "hostOfed",
    };
    format!(
        "waiting for {} to set {}; if that driver is the host's own, set the chart's {value}",
        operator.name(),
        operator.flag()
    )
}
