// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands that show a working route at work.

use crate::routes::{Route, Routes};
use crate::topology::Topology;
use rs_peermem_host::facts::PciDevice;
use rs_peermem_host::quote;

pub struct Suggestion {
    /// `None` on EFA, which lacks the reliable connections that selftest uses.
    pub selftest: Option<String>,
    /// The server's command. The client's adds a host name.
    pub perftest: String,
}

/// For the nearest pair that the first working route serves.
pub fn of(topology: &Topology<'_>, routes: &Routes) -> Option<Suggestion> {
    let route = routes.working().find(|route| *route != Route::HostMemory)?;
    let pairs = topology.usable_gpus().filter_map(|gpu| {
        let nic = topology.best_for(route, gpu)?;
        Some((gpu, nic, topology.path(gpu, nic)?))
    });
    let (gpu, nic, _) = pairs.min_by_key(|(.., path)| (path.obstacle, path.distance))?;
    let (address, name) = (quote(&gpu.address), quote(&nic.rdma.name));

    // CUDA numbers GPUs of different kinds in an order of its own.
    let is_alike = |it: &&PciDevice| it.id == gpu.id && it.model == gpu.model && it.is_usable_gpu();
    let number = topology
        .gpus
        .iter()
        .position(|it| it.address == gpu.address)?;
    let mut options = match topology.gpus.iter().all(is_alike) {
        true => format!("--use_cuda={number}"),
        false => format!("--use_cuda_bus_id={address}"),
    };
    if route == Route::DmaBuf {
        options += " --use_cuda_dmabuf";
    }
    if let Some(port @ 2..) = nic.rdma.usable_ports().next().map(|port| port.number) {
        options += &format!(" -i {port}");
    }
    Some(match nic.rdma.is_efa() {
        // The first generation of EFA has no RDMA write.
        true => Suggestion {
            selftest: None,
            perftest: format!("ib_read_bw -d {name} -c SRD {options}"),
        },
        false => Suggestion {
            selftest: Some(format!("rs-peermem selftest --gpu {address} --nic {name}")),
            perftest: format!("ib_write_bw -d {name} {options}"),
        },
    })
}
