// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Libraries that a program needs, unless it brings its own.

use super::Context;
use crate::code::{Code, Finding};
use rs_peermem_host::facts::{Container, RdmaDevice};
use rs_peermem_host::Step;

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let (topology, facts) = (context.topology, context.topology.facts);
    let container = facts.system.container;
    // On a Kubernetes node, only the pods' libraries count.
    let runs_programs = container.is_some() || !facts.installed.has_operator();
    let Some(libraries) = facts.libraries.as_ref().filter(|_| runs_programs) else {
        return Vec::new();
    };
    let install = match (container, facts.distro().install_verbs()) {
        (Some(_), Step::Run(command)) => Step::note(format!(
            "Add to the image: {}",
            command.trim_start_matches("sudo ")
        )),
        (_, step) => step,
    };

    let missing = |what: &str| {
        let summary = format!("a program finds no {what}, unless it brings its own");
        Code::LibraryMissing.warning(summary).step(install.clone())
    };
    let lacks_provider = |nic: &&RdmaDevice| {
        let is_missing = |provider: &&str| libraries.missing_providers.contains(*provider);
        let provider = nic.provider().filter(is_missing)?;
        let evidence =
            format!("there is no libibverbs/lib{provider}-rdmav*.so on the library path");
        let finding = missing("provider of libibverbs for the NIC").about(&nic.name);
        Some(finding.because(evidence))
    };
    let nics = topology.cards_in_use().flat_map(|card| &card.rdma);
    let mut findings = match libraries.has_libibverbs {
        true => nics.filter_map(lacks_provider).collect(),
        false => vec![missing("libibverbs").because("libibverbs.so.1 is not on the library path")],
    };
    if let Some(container) = container.filter(|_| !libraries.has_libcuda) {
        let fix = match container {
            Container::Other => {
                "Give Apptainer `--nv`, or set NVIDIA_DRIVER_CAPABILITIES=compute,utility for \
                 Enroot."
            }
            _ => "Use NVIDIA's container runtime, with NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
        };
        let finding = Code::LibraryMissing
            .warning("a program in this container finds no libcuda")
            .because("libcuda.so.1 is not on the library path");
        findings.push(finding.note(fix));
    }
    findings
}
