// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Real transfers of GPU memory, within a node, between two, or under Slurm.

mod channel;
mod cuda;
mod library;
mod loopback;
mod memory;
mod node;
mod options;
pub mod outcome;
mod pair;
mod port;
pub mod report;
pub mod slurm;
mod verbs;
mod worker;

pub use memory::Registration;
pub use options::{Options, Quality, MAX_TRANSFER_BYTES};

use anyhow::{Context, Result};
use channel::{Channel, DEFAULT_PORT};
use pair::Role;
use report::Report;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::Instant;
use worker::Log;

/// With whom a node tests. A place is a host, a port, or both.
pub enum Partner {
    Itself,
    Caller { place: String },
    Listener { place: String },
}

/// A thread may be left stuck in a driver if the report says that time ran out.
pub fn run(options: &Options, partner: Partner) -> Report {
    let (settings, deadline) = (options.clone(), options.start + options.timeout);
    // The wait for a peer ends first, so that its error is reported.
    let limit = deadline + channel::GRACE * u32::from(!matches!(partner, Partner::Itself));
    let run = worker::supervise(limit, options.progress, move |log| {
        work(&settings, &partner, deadline, log)
    });
    Report::new(run.judged_by(options), options.size)
}

fn work(options: &Options, partner: &Partner, deadline: Instant, log: &Log) -> Result<()> {
    let token = channel::token(String::new());
    let (mut channel, role) = match partner {
        Partner::Caller { place } => {
            let addresses = match place.parse() {
                Ok(port) => rs_peermem_server::any_address(port).into(),
                Err(_) => resolve(place)?,
            };
            let (admitted, callers) = mpsc::channel();
            let serve = move |(), channel| drop(admitted.send(channel));
            let address = channel::listen(&addresses, token, 1, options.progress, serve)?;
            (options.progress)(&format!("Listening on {address}"));
            let caller = callers.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let channel = caller
                .ok()
                .context("no peer has connected within --timeout")?;
            (channel, Role::Listener)
        }
        Partner::Listener { place } => {
            (options.progress)(&format!("Connecting to {place}"));
            (
                Channel::connect(&resolve(place)?, &token, (), deadline)?,
                Role::Caller,
            )
        }
        Partner::Itself => return loopback::run(options, log),
    };
    channel.set_deadline(deadline);
    pair::run(channel, role, options, log)
}

/// `place` is a host, with or without a port.
fn resolve(place: &str) -> Result<Vec<SocketAddr>> {
    let with_default = |_| (place.trim_matches(['[', ']']), DEFAULT_PORT).to_socket_addrs();
    let is_bare_ipv6 = place.parse::<std::net::Ipv6Addr>().is_ok();
    let given = if is_bare_ipv6 { "" } else { place };
    let addresses = given.to_socket_addrs().or_else(with_default);
    Ok(addresses
        .with_context(|| format!("cannot resolve {place}"))?
        .collect())
}
