// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPUs and the ports of this node that a selftest uses.

use crate::cuda::{Cuda, Gpu};
use crate::options::Options;
use crate::port::Port;
use crate::report::End;
use crate::verbs::Verbs;
use anyhow::{ensure, Result};
use rs_peermem_host::facts::Running;
use rs_peermem_host::{names, Host};

pub struct Place {
    /// As CUDA numbers the GPU.
    pub ordinal: i32,
    /// Indices of the node's ports, the best first. Never empty.
    pub nearest: Vec<usize>,
}

pub struct Node {
    pub cuda: Cuda,
    pub verbs: Verbs,
    /// In the order of their PCI addresses.
    pub gpus: Vec<Place>,
    pub ports: Vec<Port>,
    /// `ibv_reg_mr` should take a GPU pointer.
    pub has_client: bool,
}

impl Node {
    pub fn open(options: &Options) -> Result<Self> {
        let (host, (cuda, count)) = (Host::new("/"), Cuda::open()?);
        let is_wanted = |ordinal: &i32| match &options.gpu {
            None => true,
            Some(names::Gpu::Ordinal(wanted)) => i32::from(*wanted) == *ordinal,
            Some(names::Gpu::Address(wanted)) => {
                cuda.pci_address(*ordinal).as_ref() == Some(wanted)
            }
        };
        let mut ordinals: Vec<i32> = (0..count).filter(is_wanted).collect();
        // Like nodes have a rail's GPU in one slot, and CUDA's order may differ between them.
        ordinals.sort_by_cached_key(|ordinal| cuda.pci_address(*ordinal));
        ensure!(
            !ordinals.is_empty(),
            "there is no such GPU; CUDA has {count}"
        );

        let mut ports = Port::all(&host, options.gid_index);
        if let Some(nic) = &options.nic {
            ports.retain(|port| {
                nic.name.eq_ignore_ascii_case(&port.nic)
                    && nic.port.is_none_or(|number| number == port.number)
            });
        }
        ensure!(
            !ports.is_empty(),
            "/sys/class/infiniband has no such RDMA device or port; see rs-peermem doctor"
        );

        let place = |ordinal| {
            let address = cuda.pci_address(ordinal).filter(|_| options.nic.is_none());
            let nics = address.and_then(|address| options.nearest_nics.get(&address));
            let nearest = nearest_ports(nics.map_or(&[], |nics| nics), &ports);
            Place { ordinal, nearest }
        };
        Ok(Self {
            gpus: ordinals.into_iter().map(place).collect(),
            verbs: Verbs::open()?,
            has_client: !Running::of(&host).clients().is_empty(),
            cuda,
            ports,
        })
    }
}

/// All ports count if the GPU has no best NIC, as beside a software device.
fn nearest_ports(nics: &[String], ports: &[Port]) -> Vec<usize> {
    let is_near = |port: &usize| nics.contains(&ports[*port].nic);
    let mut nearest: Vec<usize> = (0..ports.len()).filter(is_near).collect();
    if nearest.is_empty() {
        nearest.extend(0..ports.len());
    }
    nearest.sort_by_key(|port| {
        let port = &ports[*port];
        (port.address.is_err(), nics.first() != Some(&port.nic))
    });
    nearest
}

/// `gpu` is `None` if CUDA could not open it.
pub fn end(ordinal: i32, gpu: Option<&Gpu<'_>>, port: &Port) -> End {
    End {
        gpu: ordinal,
        gpu_name: gpu.map(|gpu| gpu.name.clone()).unwrap_or_default(),
        gpu_pci: gpu.map(|gpu| gpu.pci.clone()).unwrap_or_default(),
        nic: port.nic.clone(),
        port: port.number,
        link_layer: port.link_layer.clone(),
        gpu_lacks_gpudirect: gpu.is_some_and(|gpu| !gpu.has_gpudirect),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::port::Address;

    #[test]
    fn a_gpu_is_tested_with_its_nearest_nic_or_with_all_if_it_has_none() {
        let ports = [0, 1, 2].map(|index| Port {
            nic: format!("mlx5_{index}"),
            number: 1,
            link_layer: String::new(),
            address: Ok(Address::default()),
            pkeys: Vec::new(),
        });
        assert_eq!(
            nearest_ports(&["mlx5_2".into(), "mlx5_1".into()], &ports),
            [2, 1]
        );
        assert_eq!(nearest_ports(&[], &ports), [0, 1, 2]);
    }
}
