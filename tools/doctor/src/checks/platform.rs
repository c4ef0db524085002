// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Machines on which the usual advice would not help.

use super::{client, devices, Condition, Context};
use crate::code::{Code, Finding};
use crate::routes::Route;
use crate::topology::Topology;
use rs_peermem_host::facts::{Facts, PciDevice};
use rs_peermem_host::Step;

pub fn conditions(topology: &Topology<'_>, _: Route) -> Vec<Condition> {
    let facts = topology.facts;
    vec![
        (
            Some(!facts.gpus().any(PciDevice::is_gb10)),
            "NVIDIA supports no GPUDirect RDMA on the GB10",
        ),
        (
            Some(!facts.is_jetson_without_client()),
            "Jetson's GPU has an interface of its own",
        ),
    ]
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    unsupported_platform(context.topology.facts).unwrap_or_default()
}

/// All that there is to say of a platform on which the usual advice would not help.
fn unsupported_platform(facts: &Facts) -> Option<Vec<Finding>> {
    if facts.gpus().any(PciDevice::is_gb10) {
        let summary = "NVIDIA supports no GPUDirect RDMA on the GB10 (DGX Spark), by any route";
        let platform = Finding::error(Code::PlatformUnsupported, summary)
            .because("the GPU is a GB10, whose cudaMalloc memory is not coherent for PCIe devices")
            .note(
                "Allocate the buffers with cudaHostAlloc, and register them with plain ibv_reg_mr.",
            );
        let stub = facts.client().filter(|client| client.is_stub);
        let stub = stub.map(|stub| {
            client::stub(stub).note("Leave it. A working module would be of no use on this chip.")
        });
        return Some([platform].into_iter().chain(stub).collect());
    }
    facts.is_jetson_without_client().then(|| {
        let summary = "this is a Jetson, which has no nvidia-peermem, and rs_peermem is not loaded";
        let platform = Finding::error(Code::PlatformTegra, summary)
            .because(
                "its GPU is reached through nvidia-p2p.ko, whose interface differs from a \
                 discrete GPU's",
            )
            .note("A peer-memory client serves RDMA NICs only.")
            .note(
                "The driver of any other PCIe device calls nvidia-p2p.ko directly, and needs no \
                 such module.",
            )
            .note(
                "For an RDMA NIC, install DOCA-OFED and then rs_peermem, which no Jetson has yet \
                 run.",
            );
        let mut nic = devices::no_rdma_device(facts);
        if let Some(finding) = &mut nic {
            finding.fix = vec![Step::note("Nothing, unless you meant to use an RDMA NIC.")];
        }
        [platform].into_iter().chain(nic).collect()
    })
}

pub fn virtual_machine(context: &Context<'_>) -> Vec<Finding> {
    let facts = context.topology.facts;
    // selftest needs reliable connections, which EFA lacks.
    if !facts.system.is_virtual || facts.nics().all(|nic| nic.is_efa()) {
        return Vec::new();
    }
    let summary = "the host's ACS and ATS cannot be seen from here, and if they are wrong, \
                       transfers corrupt silently";
    vec![Finding::info(Code::VirtualMachine, summary)
        .because("the CPU's flags or the firmware's tables show a hypervisor")
        .run("rs-peermem selftest")]
}
