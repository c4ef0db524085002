// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Libraries that a program needs, unless it brings its own.

use super::Context;
use crate::code::{Code, Finding};
use rs_peermem_host::facts::Container;
use rs_peermem_host::Step;

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let (topology, facts) = (context.topology, context.topology.facts);
    let (container, installed) = (facts.system.container, &facts.installed);
    // On a Kubernetes node, only the pods' libraries count.
    let runs_programs =
        container.is_some() || !installed.has_gpu_operator && !installed.has_network_operator;
    let Some(libraries) = facts.libraries.as_ref().filter(|_| runs_programs) else {
        return Vec::new();
    };
    let missing = |summary: &str| {
        Finding::warning(
            Code::LibraryMissing,
            format!("{summary}, unless it brings its own"),
        )
    };
    let install = match (container, facts.distro().install_verbs()) {
        (Some(_), Step::Run(command)) => Step::note(format!(
            "Add to the image: {}",
            command.trim_start_matches("sudo ")
        )),
        (_, step) => step,
    };

    let mut findings = Vec::new();
    if !libraries.has_libibverbs {
        findings.push(
            missing("a program finds no libibverbs")
                .because("libibverbs.so.1 is not on the library path")
                .step(install.clone()),
        );
    }
    for nic in topology
        .cards_in_use()
        .flat_map(|card| &card.rdma)
        .filter(|_| libraries.has_libibverbs)
    {
        if let Some(provider) = nic
            .provider()
            .filter(|provider| libraries.missing_providers.contains(*provider))
        {
            let finding =
                missing("a program finds no provider of libibverbs for the NIC").about(&nic.name);
            findings.push(
                finding
                    .because(format!(
                        "there is no libibverbs/lib{provider}-rdmav*.so on the library path"
                    ))
                    .step(install.clone()),
            );
        }
    }
    if let Some(container) = container.filter(|_| !libraries.has_libcuda) {
        let fix = match container {
            Container::Other => {
                "Give Apptainer `--nv`, or set NVIDIA_DRIVER_CAPABILITIES=compute,utility for \
                 Enroot."
            }
            _ => "Use NVIDIA's container runtime, with NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
        };
        let finding = Finding::warning(
            Code::LibraryMissing,
            "a program in this container finds no libcuda",
        );
        findings.push(
            finding
                .because("libcuda.so.1 is not on the library path")
                .note(fix),
        );
    }
    findings
}
