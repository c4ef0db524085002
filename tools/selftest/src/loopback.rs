// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tests within one node: each port writes its GPU's memory from host memory, and reads it.

use crate::cuda::Gpu;
use crate::memory::{measure, new_seed, noise, Memory, Registration};
use crate::node::{self, Node};
use crate::options::Options;
use crate::outcome::{Figures, Outcome, Skip};
use crate::port::Port;
use crate::report::Test;
use crate::verbs::{Connection, Operation, Region};
use crate::worker::Log;
use anyhow::{anyhow, Context, Result};

/// The large region is this many transfers long, up to `MAX_LARGE_BYTES`.
const LARGE_TRANSFERS: usize = 4;
const MAX_LARGE_BYTES: usize = 256 << 20;
/// Bytes left before and after the large region. Neither end is at the edge of any page.
const MARGINS: (usize, usize) = (65_536 + 4096 + 3, 4096 + 5);
const READ_HINT: &str = "writes work; some platforms forward those between peers, and not reads";

pub fn run(options: &Options, log: &Log) -> Result<()> {
    let node = Node::open(options)?;
    let nearest: usize = node.gpus.iter().map(|place| place.nearest.len()).sum();
    let mut number = 0;
    for place in &node.gpus {
        let (size, with_host_memory) = (buffer_bytes(options.size), options.requires_host_memory());
        let gpu = node.cuda.gpu(place.ordinal, size, with_host_memory);
        let has_host_memory = gpu.as_ref().is_ok_and(|gpu| gpu.host_memory.is_some());
        let mut routes = Vec::from(Registration::ALL);
        routes.retain(|route| has_host_memory || *route != Registration::Host);
        let total = nearest * routes.len();
        for (index, port) in node.ports.iter().enumerate() {
            let end = node::end(place.ordinal, gpu.as_ref().ok(), port);
            for &route in &routes {
                let mut test = Test::new(end.clone(), None, route);
                test.is_far = !place.nearest.contains(&index);
                number += usize::from(!test.is_far);
                log.record((number, total), test, |test| {
                    test.outcome = Outcome::of(match &gpu {
                        _ if test.is_far => {
                            Err(Skip::new("the NIC is not among the GPU's nearest").into())
                        }
                        Ok(gpu) => try_route(&node, gpu, port, route, options),
                        Err(error) => Err(anyhow!("{error:#}")),
                    });
                })?;
            }
        }
    }
    Ok(())
}

fn buffer_bytes(size: u32) -> usize {
    let size = size as usize;
    (LARGE_TRANSFERS * size).min(MAX_LARGE_BYTES).max(size) + MARGINS.0 + MARGINS.1
}

fn try_route(
    node: &Node,
    gpu: &Gpu<'_>,
    port: &Port,
    route: Registration,
    options: &Options,
) -> Result<Figures> {
    options.check_memlock(options.size as usize)?;
    let connection = node.verbs.create(port)?;
    route.check(gpu, &connection, node.has_client)?;
    options.check_memlock(options.size as usize + route.locks(gpu.device_memory.size))?;
    connection.connect(&connection.endpoint()?, options.quality)?;
    let host = Memory::host(options.size as usize);
    let trial = Trial {
        local: host.register(&connection, 0..options.size as usize)?.0,
        connection: &connection,
        host: &host,
        gpu: Memory::of(gpu, route, gpu.device_memory.size),
        size: options.size,
    };
    let mut figures = trial.time_transfers(gpu.device_memory.size)?;
    trial
        .check_large_region(&mut figures)
        .context("in a large unaligned region")?;
    figures
        .check_bandwidth(options.min_bandwidth)
        .map(|()| figures)
}

struct Trial<'a> {
    connection: &'a Connection<'a>,
    host: &'a Memory<'a>,
    /// All of `host`.
    local: Region<'a>,
    gpu: Memory<'a>,
    size: u32,
}

impl Trial<'_> {
    fn time_transfers(&self, gpu_bytes: usize) -> Result<Figures> {
        let (region, register_microseconds) = self.gpu.register(self.connection, 0..gpu_bytes)?;
        let (connection, remote) = (self.connection, region.remote());
        let measure = |operation| measure(connection, operation, &self.local, remote, self.size);
        let [written, read] = [(); 2].map(|()| noise(new_seed(), self.size as usize));

        self.host.fill(&written)?;
        let write_bytes_per_second =
            measure(Operation::Write).context("an RDMA write to the GPU failed")?;
        self.gpu
            .expect(&written)
            .context("an RDMA write to the GPU corrupted data")?;

        self.gpu.fill(&read)?;
        let read_bytes_per_second = measure(Operation::Read)
            .with_context(|| format!("an RDMA read from the GPU failed ({READ_HINT})"))?;
        self.host
            .expect(&read)
            .with_context(|| format!("an RDMA read from the GPU corrupted data ({READ_HINT})"))?;
        Ok(Figures {
            register_microseconds,
            write_bytes_per_second,
            read_bytes_per_second,
            ..Figures::default()
        })
    }

    /// Merged segments let the NIC choose large pages, and so find each byte by a larger offset.
    fn check_large_region(&self, figures: &mut Figures) -> Result<()> {
        let total = buffer_bytes(self.size);
        let range = MARGINS.0..total - MARGINS.1;
        let (region, microseconds) = self.gpu.register(self.connection, range.clone())?;
        let transfer = |operation, index: usize, chunk: &[u8]| {
            let mut remote = region.remote();
            remote.address += index as u64 * u64::from(self.size);
            self.connection
                .transfer(operation, &self.local, remote, chunk.len() as u32)
        };

        // The margins must keep their bytes.
        let mut content = noise(new_seed(), total);
        self.gpu.fill(&content)?;
        content[range.clone()].copy_from_slice(&noise(new_seed(), range.len()));
        let chunks = content[range.clone()]
            .chunks(self.size as usize)
            .enumerate();
        for (index, chunk) in chunks.clone() {
            self.host.fill(chunk)?;
            transfer(Operation::Write, index, chunk).context("an RDMA write to the GPU failed")?;
        }
        self.gpu
            .expect(&content)
            .context("an RDMA write to the GPU corrupted data")?;
        for (index, chunk) in chunks {
            transfer(Operation::Read, index, chunk).context("an RDMA read from the GPU failed")?;
            self.host
                .expect(chunk)
                .context("an RDMA read from the GPU corrupted data")?;
        }
        figures.large_region_bytes = Some(range.len() as u64);
        figures.large_register_microseconds = Some(microseconds);
        Ok(())
    }
}
