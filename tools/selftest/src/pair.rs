// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tests between two nodes.
//!
//! Both sides run the same steps, and swap the result of each. So a failure on either ends the test
//! on both, and the next test starts in step.

use crate::channel::Channel;
use crate::cuda::Gpu;
use crate::memory::{measure, new_seed, noise, Memory, Registration};
use crate::node::{self, Node};
use crate::options::{Options, MAX_TRANSFER_BYTES};
use crate::outcome::{Figures, Outcome, Skip};
use crate::port::Port;
use crate::report::{Fault, Test};
use crate::verbs::Operation;
use crate::worker::Log;
use anyhow::{anyhow, bail, ensure, Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MAX_GPUS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It chooses the size, and goes first.
    Caller,
    Listener,
}

/// An error on its way to the peer.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Problem {
    Skip(Skip),
    Failure(String),
}

struct Peer {
    channel: Channel,
    /// The TCP connection has failed, and no further test can run.
    is_lost: bool,
}

impl Peer {
    /// Sends `share` of this side's result, and returns that result and what the peer shared.
    fn step<T, S>(&mut self, own: Result<T>, share: impl FnOnce(&T) -> S) -> Result<(T, S)>
    where
        S: Serialize + DeserializeOwned,
    {
        let message = own.as_ref().map(share).map_err(|error| {
            Skip::of(error).map_or_else(|| Problem::Failure(format!("{error:#}")), Problem::Skip)
        });
        let answer = self
            .channel
            .send(&message)
            .and_then(|()| self.channel.receive());
        self.is_lost |= answer.is_err();
        match (own, answer) {
            (Ok(own), Ok(Ok(theirs))) => Ok((own, theirs)),
            // A failure on either side outweighs a skip on the other.
            (Err(error), _) if !error.is::<Skip>() => Err(error),
            (_, Ok(Err(Problem::Failure(reason)))) => bail!("on the peer, {reason}"),
            (_, Err(error)) | (Err(error), _) => Err(error),
            (_, Ok(Err(Problem::Skip(skip)))) => bail!(Skip {
                reason: format!("on the peer, {skip}"),
                ..skip
            }),
        }
    }

    fn agree<T>(&mut self, own: Result<T>) -> Result<T> {
        self.step(own, |_| ()).map(|(own, ())| own)
    }
}

/// Pairs the nodes' GPUs in the order of their addresses, each with its best port. The node with
/// fewer uses some twice.
pub fn run(channel: Channel, role: Role, options: &Options, log: &Log) -> Result<()> {
    let mut peer = Peer {
        channel,
        is_lost: false,
    };
    let (node, (their_gpus, their_size)) =
        peer.step(Node::open(options), |node| (node.gpus.len(), options.size))?;
    let size = if role == Role::Caller {
        options.size
    } else {
        their_size
    };
    let is_sane = (1..=MAX_TRANSFER_BYTES).contains(&size.into()) && their_gpus <= MAX_GPUS;
    ensure!(
        is_sane,
        "the peer asks for {size} bytes on {their_gpus} GPUs"
    );

    let routes = Registration::ALL;
    let pairs = node.gpus.len().max(their_gpus);
    for (index, place) in node.gpus.iter().cycle().take(pairs).enumerate() {
        let with_host_memory = options.requires_host_memory();
        let gpu = node
            .cuda
            .gpu(place.ordinal, size as usize, with_host_memory);
        let port = &node.ports[place.nearest[0]];
        let end = node::end(place.ordinal, gpu.as_ref().ok(), port);
        let (end, their_end) = peer.step(Ok(end), Clone::clone)?;
        let trial = Trial {
            node: &node,
            gpu: &gpu,
            port,
            role,
            size,
            options,
        };
        let mut fault = Some(Fault::Fabric);
        for (number, route) in (index * routes.len() + 1..).zip(&routes) {
            let test = Test::new(end.clone(), Some(their_end.clone()), *route);
            log.record((number, pairs * routes.len()), test, |test| {
                test.outcome = Outcome::of(trial.run(&mut peer, *route));
                test.fault = fault.filter(|_| test.outcome.has_failed() && !peer.is_lost);
                if *route == Registration::Host && !test.outcome.has_failed() {
                    fault = test.outcome.has_passed().then_some(Fault::GpuPath);
                }
            })?;
            ensure!(!peer.is_lost, "the peer has stopped answering");
        }
    }
    Ok(())
}

struct Trial<'a> {
    node: &'a Node,
    gpu: &'a Result<Gpu<'a>>,
    port: &'a Port,
    role: Role,
    size: u32,
    options: &'a Options,
}

impl Trial<'_> {
    fn run(&self, peer: &mut Peer, route: Registration) -> Result<Figures> {
        let len = self.size as usize;
        let prepare = || {
            self.options.check_memlock(0)?;
            let connection = self.node.verbs.create(self.port)?;
            let memory = match (route, self.gpu) {
                (Registration::Host, Err(_)) => Memory::host(len),
                (_, Ok(gpu)) => {
                    route.check(gpu, &connection, self.node.has_client)?;
                    Memory::of(gpu, route, len)
                }
                (_, Err(error)) => return Err(anyhow!("{error:#}")),
            };
            // The module exports all of a buffer.
            let whole = self
                .gpu
                .as_ref()
                .ok()
                .filter(|_| route == Registration::Module);
            self.options
                .check_memlock(route.locks(whole.map_or(len, |gpu| gpu.device_memory.size)))?;
            // The peer can read all of the region, which must not hold another job's data.
            memory.fill(&vec![0; len])?;
            Ok((connection.endpoint()?, connection, memory))
        };
        let ((_, connection, memory), endpoint) =
            peer.step(prepare(), |(endpoint, ..)| endpoint.clone())?;
        let registered = connection
            .connect(&endpoint, self.options.quality)
            .and_then(|()| memory.register(&connection, 0..len));
        let ((region, register_microseconds), remote) =
            peer.step(registered, |(region, _)| region.remote())?;

        let mut figures = Figures {
            register_microseconds,
            ..Figures::default()
        };
        for initiator in [Role::Caller, Role::Listener] {
            for (operation, name, rate) in [
                (
                    Operation::Write,
                    "write",
                    &mut figures.write_bytes_per_second,
                ),
                (Operation::Read, "read", &mut figures.read_bytes_per_second),
            ] {
                let initiates = initiator == self.role;
                let is_source = initiates == matches!(operation, Operation::Write);
                let seed = new_seed();
                let filled = is_source.then(|| memory.fill(&noise(seed, len)));
                let (_, their_seed) = peer.step(filled.transpose(), |_| seed)?;

                let measured =
                    initiates.then(|| measure(&connection, operation, &region, remote, self.size));
                let measured = measured
                    .transpose()
                    .with_context(|| format!("an RDMA {name} failed"));
                *rate = peer.agree(measured)?.unwrap_or(*rate);

                let checked = (!is_source).then(|| memory.expect(&noise(their_seed, len)));
                let corrupted = || format!("an RDMA {name} corrupted data");
                peer.agree(checked.transpose().with_context(corrupted))?;
            }
        }
        peer.agree(figures.check_bandwidth(self.options.min_bandwidth))
            .map(|()| figures)
    }
}
