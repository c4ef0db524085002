// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An IOMMU that translates a NIC's addresses.

use super::{advice, Context};
use crate::code::{Code, Finding};
use crate::routes::{Route, State};
use crate::topology::Pair;
use rs_peermem_host::facts::Facts;
use rs_peermem_host::{Severity, Step};

fn finding(severity: Severity, summary: &str, pair: &Pair<'_>) -> Finding {
    let name = &pair.nic.rdma.name;
    let domain = pair.device.iommu.as_deref().unwrap_or_default();
    Code::IommuTranslating
        .finding(severity, summary)
        .about(name)
        .because(format!("{name} is in an IOMMU domain of type {domain}"))
}

fn passthrough(facts: &Facts) -> [Step; 2] {
    // Both architectures take the second.
    let argument = match facts.system.is_x86 {
        Some(true) => "iommu=pt",
        _ => "iommu.passthrough=1",
    };
    [
        Step::note(
            "Passthrough gives up the IOMMU's protection against the host's own devices. After \
             this, reboot.",
        ),
        facts.distro().add_kernel_argument(argument),
    ]
}

/// The route on which rs_peermem maps GPU memory for this NIC.
fn mapped_route(context: &Context<'_>, pair: &Pair<'_>) -> Option<Route> {
    Route::OF_GPU
        .into_iter()
        .find(|route| context.topology.module_maps(*route, pair.nic))
}

/// Whether some program may register with the addresses that the GPU driver itself gives.
fn relies_on_driver(context: &Context<'_>, pair: &Pair<'_>) -> bool {
    mapped_route(context, pair).is_none() || context.routes.dma_buf.software != State::Unavailable
}

/// For traffic that reaches the IOMMU with addresses that the GPU driver has not mapped, or may not
/// have.
pub fn blocks(context: &Context<'_>, pair: &Pair<'_>) -> Option<Finding> {
    let (facts, is_in_doubt) = (context.topology.facts, pair.path.is_in_doubt);
    if pair.path.obstacle.is_none() && !is_in_doubt || !relies_on_driver(context, pair) {
        return None;
    }
    let mapped = mapped_route(context, pair);
    let is_safe = |route: &Route| Some(*route) == mapped || *route == Route::HostMemory;
    let severity = match is_in_doubt || mapped.is_some() && context.required.iter().all(is_safe) {
        true => Severity::Warning,
        false => Severity::Error,
    };
    let blocks = if is_in_doubt { "may block" } else { "blocks" };
    let victim = mapped.map_or("GPU memory", |_| "CUDA's own dma-bufs");
    let summary =
        format!("the IOMMU {blocks} the NIC's access to {victim}, although registration succeeds");

    let cause = match is_in_doubt {
        true => {
            "it is not known whether this GPU driver maps GPU memory in such a domain: 595 does \
             not, and 615 does"
        }
        false if facts.running.driver_skips_iommu => {
            "NVreg_DmaRemapPeerMmio is 0, so NVIDIA's driver does not map GPU memory in such a \
             domain"
        }
        false => {
            "from Linux 6.12, NVIDIA's drivers up to 595 do not map GPU memory in such a domain"
        }
    };
    let finding = finding(severity, &summary, pair).because(cause);
    let finding = match mapped {
        Some(route) => finding
            .because("rs_peermem maps the memory that is registered through it")
            .note(match route {
                Route::PeerMemory => {
                    "Have programs register by address: NCCL_DMABUF_ENABLE=0 for NCCL, and \
                     UCX_CUDA_COPY_DMABUF=no for UCX."
                }
                _ => {
                    "Have programs register by address, and start them as: rs-peermem run -- \
                     PROGRAM"
                }
            }),
        None if pair.nic.rdma.is_efa() && facts.running.driver_is_open != Some(true) => finding,
        None => {
            let then = match facts.has_peer_core() {
                Some(false) => "start programs with `rs-peermem run`",
                _ => "load it as the only client",
            };
            let offer = format!(
                "rs_peermem 0.3 maps the memory itself. Install rs-peermem-dkms, and {then}."
            );
            finding.steps(advice::offer_module(facts, &offer))
        }
    };
    let remedy = match facts.running.driver_skips_iommu {
        true => "For every program, leave that parameter at 1, or use passthrough.",
        false => "For every program, install GPU driver 615 or later, or use passthrough.",
    };
    let test =
        is_in_doubt.then(|| Step::note("`rs-peermem selftest` shows whether the bytes arrive."));
    Some(finding.steps(test).note(remedy).steps(passthrough(facts)))
}

/// For a translating IOMMU that is not known to lose any traffic.
pub fn translates(context: &Context<'_>, pair: &Pair<'_>) -> Option<Finding> {
    let path = pair.path;
    if !pair.device.is_translated() || path.is_data_direct || blocks(context, pair).is_some() {
        return None;
    }
    let is_unmapped = context.topology.bus.leaves_unmapped(pair.gpu, pair.device) != Some(false);
    let (severity, summary) = match (is_unmapped, path.redirects) {
        (false, _) => (
            Severity::Warning,
            "the IOMMU translates the NIC's addresses, which sends peer traffic up to the CPU",
        ),
        _ if !relies_on_driver(context, pair) => return None,
        (true, None) => (
            Severity::Warning,
            "the IOMMU blocks the NIC's access to GPU memory if ACS redirection is on, which only \
             root can check",
        ),
        (true, Some(_)) => (
            Severity::Info,
            "the IOMMU lets a NIC reach only the GPUs under its own switch",
        ),
    };
    let mut finding = finding(severity, summary, pair);
    if is_unmapped && mapped_route(context, pair).is_some() {
        finding = finding.because(
            "that holds only for CUDA's own dma-bufs, since rs_peermem maps what is registered \
             through it",
        );
    }
    Some(finding.steps(passthrough(context.topology.facts)))
}
