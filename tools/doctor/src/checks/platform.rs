// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Machines on which the usual advice would not help.

use super::{advice, client, devices, Condition, Context};
use crate::code::{Code, Finding};
use crate::routes::Route;
use crate::topology::Topology;
use rs_peermem_host::facts::{Facts, PciDevice};
use rs_peermem_host::Step;

pub fn conditions(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    let (facts, system) = (topology.facts, &topology.facts.system);
    let not_wsl = (
        Some(!system.is_wsl),
        "WSL has no RDMA, and no kernel driver of NVIDIA's",
    );
    if route == Route::HostMemory {
        return vec![
            not_wsl,
            (
                (!system.is_confidential).then_some(true),
                "a NIC cannot read a confidential guest's memory",
            ),
        ];
    }
    let integrated = only_integrated_gpu(facts);
    vec![
        not_wsl,
        (
            Some(!system.is_confidential),
            "a NIC cannot reach a confidential guest's GPU memory",
        ),
        (
            Some(!integrated.is_some_and(PciDevice::is_gb10)),
            "NVIDIA supports no GPUDirect RDMA on the GB10",
        ),
        (
            Some(integrated.is_none()),
            "Thor's integrated GPU has no GPUDirect RDMA",
        ),
        (
            Some(!facts.is_jetson_without_client()),
            "Jetson's GPU has an interface of its own",
        ),
    ]
}

fn only_integrated_gpu(facts: &Facts) -> Option<&PciDevice> {
    let has_no_other = facts.gpus().all(PciDevice::is_integrated);
    facts.gpus().next().filter(|_| has_no_other)
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    unsupported_platform(context.topology.facts).unwrap_or_default()
}

/// All that there is to say of a platform on which the usual advice would not help.
fn unsupported_platform(facts: &Facts) -> Option<Vec<Finding>> {
    let unsupported = |summary: &str| Code::PlatformUnsupported.error(summary);
    if facts.system.is_wsl {
        let finding = unsupported("this is WSL, which has no GPUDirect RDMA")
            .because("the GPU is Windows's, and Linux reaches it through /dev/dxg");
        return Some(vec![finding.note(
            "Boot Linux on the machine itself, or pass the GPU and a NIC through to a guest.",
        )]);
    }
    if facts.system.is_confidential {
        let finding = unsupported(
            "this is a confidential guest, in which NVIDIA's driver allows no GPUDirect RDMA",
        )
        .because("the guest's memory is encrypted, by AMD's SEV or Intel's TDX");
        return Some(vec![finding.note(
            "Use a guest without confidential computing, or let the program copy through shared \
             buffers.",
        )]);
    }
    if let Some(gpu) = only_integrated_gpu(facts) {
        let (name, platform) = if gpu.is_gb10() {
            ("GB10", "the GB10 (DGX Spark)")
        } else {
            ("Thor", "Thor's integrated GPU")
        };
        let platform = unsupported(&format!(
            "NVIDIA supports no GPUDirect RDMA on {platform}, by any route"
        ))
        .because(format!(
            "the GPU is a {name}, whose cudaMalloc memory is not coherent for PCIe devices"
        ))
        .steps(advice::host_memory());
        let stub = facts.client().filter(|client| client.is_stub);
        let stub = stub.map(|stub| {
            client::stub(stub).note("Leave it. A working module would be of no use on this chip.")
        });
        return Some([platform].into_iter().chain(stub).collect());
    }
    facts.is_jetson_without_client().then(|| {
        let summary = "this is a Jetson, which has no nvidia-peermem, and rs_peermem is not loaded";
        let platform = Code::PlatformTegra
            .error(summary)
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
    vec![Code::VirtualMachine
        .info(summary)
        .because("the CPU's flags or the firmware's tables show a hypervisor")
        .run("rs-peermem selftest")]
}
