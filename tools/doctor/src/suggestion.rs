// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands that show a working route at work.

use crate::routes::{Route, Routes};
use crate::topology::Topology;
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
    let are_alike = topology
        .gpus
        .iter()
        .all(|other| other.id == gpu.id && other.is_usable_gpu() && other.model == gpu.model);
    let mut options = match are_alike {
        true => format!(
            "--use_cuda={}",
            topology
                .gpus
                .iter()
                .position(|it| it.address == gpu.address)?
        ),
        false => format!("--use_cuda_bus_id={address}"),
    };
    if route == Route::DmaBuf {
        options += " --use_cuda_dmabuf";
    }
    if let Some(port) = nic
        .rdma
        .usable_ports()
        .next()
        .filter(|port| port.number > 1)
    {
        options += &format!(" -i {}", port.number);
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
