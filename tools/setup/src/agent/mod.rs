// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `setup agent`: keeps the module in step with drivers that the Kubernetes Operators run.

mod endpoint;
mod follower;
mod metrics;
mod module;
mod options;

use follower::{Flags, Follower, Node};
pub use options::Options;
use rs_peermem_host::operators::Operator;
use rs_peermem_host::{Diagnostic, Host};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(500);

struct ThisNode<'a> {
    host: &'a Host,
    options: Options,
    is_stopping: Arc<AtomicBool>,
}

pub fn run(host: &Host, options: Options) -> Result<(), Diagnostic> {
    let node = ThisNode {
        host,
        options,
        is_stopping: Arc::default(),
    };
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, node.is_stopping.clone())
            .expect("these signals can be caught");
    }
    let readiness = endpoint::serve(node.options.port)?;
    let mut follower = Follower::new(module::is_outdated(host, &node.options.parameters()));
    while !node.is_stopping() {
        if let Some(state) = follower.step(&node) {
            readiness.set(state);
        }
        thread::sleep(POLL);
    }
    eprintln!("rs_peermem: {}", node.unload());
    Ok(())
}

impl Node for ThisNode<'_> {
    type Built = module::Built;

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    fn flags(&self) -> Result<Flags, Operator> {
        self.options
            .operators()
            .map(|operator| operator.ready_since(self.host).ok_or(operator))
            .collect()
    }

    fn is_loaded(&self) -> bool {
        module::is_loaded(self.host)
    }

    fn build(&self) -> Result<module::Built, Diagnostic> {
        module::check_host(self.host)?;
        module::build(self.host)
    }

    fn load(&self, built: &module::Built) -> Result<(), Diagnostic> {
        module::load(built, &self.options.parameters())
    }

    fn unload(&self) -> String {
        module::unload(self.host)
    }
}
