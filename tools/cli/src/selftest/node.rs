// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GPUs and the ports of this node that a selftest uses.

use super::cuda::{Cuda, Gpu};
use super::port::Port;
use super::report::End;
use super::verbs::Verbs;
use crate::arguments::Selftest;
use crate::fabric::Fabric;
use crate::facts::Facts;
use crate::values;
use anyhow::{ensure, Result};
use rs_peermem_host::Host;

pub struct Place {
    /// As CUDA numbers the GPU.
    pub ordinal: i32,
    /// Indices of the node's ports, the best first. Never empty.
    pub nearest: Vec<usize>,
}

pub struct Node {
    pub cuda: Cuda,
    pub verbs: Verbs,
    pub gpus: Vec<Place>,
    pub ports: Vec<Port>,
    /// `ibv_reg_mr` should take a GPU pointer.
    pub has_client: bool,
}

impl Node {
    pub fn open(options: &Selftest) -> Result<Self> {
        let (host, (cuda, count)) = (Host::new("/"), Cuda::open()?);
        let is_wanted = |ordinal: &i32| match &options.gpu {
            None => true,
            Some(values::Gpu::Ordinal(wanted)) => i32::from(*wanted) == *ordinal,
            Some(values::Gpu::Address(wanted)) => {
                cuda.pci_address(*ordinal).as_ref() == Some(wanted)
            }
        };
        let ordinals: Vec<i32> = (0..count).filter(is_wanted).collect();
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

        let facts = Facts::of_running_system(&host);
        let fabric = Fabric::of(&facts);
        let place = |ordinal| {
            let address = cuda.pci_address(ordinal).filter(|_| options.nic.is_none());
            let nearest = nearest_ports(&fabric, address.as_deref(), &ports);
            Place { ordinal, nearest }
        };
        Ok(Self {
            gpus: ordinals.into_iter().map(place).collect(),
            verbs: Verbs::open()?,
            has_client: !facts.running.clients().is_empty(),
            cuda,
            ports,
        })
    }
}

/// All ports count if the GPU has no best NIC, as beside a software device.
fn nearest_ports(fabric: &Fabric<'_>, gpu: Option<&str>, ports: &[Port]) -> Vec<usize> {
    let index = fabric.gpus.iter().position(|it| Some(&*it.address) == gpu);
    let equals = index.map_or(Vec::new(), |index| fabric.best(fabric.gpus[index]));
    let assigned = index.and_then(|index| fabric.assignment()[index]);

    let is_near = |port: &usize| equals.iter().any(|nic| nic.rdma.name == ports[*port].nic);
    let mut nearest: Vec<usize> = (0..ports.len()).filter(is_near).collect();
    if nearest.is_empty() {
        nearest.extend(0..ports.len());
    }
    nearest.sort_by_key(|port| {
        let port = &ports[*port];
        (
            port.address.is_err(),
            assigned.is_none_or(|nic| nic.rdma.name != port.nic),
        )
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
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::selftest::port::Address;

    #[test]
    fn a_gpu_is_tested_with_its_nearest_nic_or_with_all_if_it_has_none() {
        let snapshot = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../tests/snapshots/tree-eight-pairs.tar.gz"
        );
        let facts = crate::snapshot::read(snapshot.as_ref()).unwrap();
        let ports = [0, 1, 2].map(|index| Port {
            nic: format!("mlx5_{index}"),
            number: 1,
            link_layer: String::new(),
            address: Ok(Address::default()),
            pkeys: Vec::new(),
        });
        let nearest = |gpu| nearest_ports(&Fabric::of(&facts), gpu, &ports);
        assert_eq!(nearest(Some("0000:23:00.0")), [2]);
        assert_eq!(nearest(None), [0, 1, 2]);
    }
}
