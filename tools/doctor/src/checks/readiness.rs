// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What works now, but not for every program, or not after the next reboot or upgrade.

use super::{advice, client, Context, Unread};
use crate::code::{Code, Finding};
use crate::topology::Topology;
use itertools::Itertools;
use rs_peermem_host::clients::{NVIDIAS, OURS};
use rs_peermem_host::distro::RustTool;
use rs_peermem_host::facts::{Client, Facts};
use rs_peermem_host::gpu_source::unpack_source;
use rs_peermem_host::next_build::Lack;
use rs_peermem_host::operators::Operator;
use rs_peermem_host::settings::SETTINGS_FILE;
use rs_peermem_host::version_numbers;

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let facts = topology.facts;
    let is_loaded = !facts.running.clients().is_empty() && facts.system.container.is_none();
    vec![
        (
            facts.installed.is_incomplete,
            "some of the kernels, of OFED's builds, or of what DKMS needs (a file is unreadable)",
        ),
        (
            is_loaded && facts.installed.loads_at_boot.is_none(),
            "whether the client loads at boot (/etc/modules-load.d)",
        ),
    ]
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let facts = context.topology.facts;
    if facts.has_only_host_memory() {
        return Vec::from_iter(
            next_kernel_unready(facts).filter(|_| facts.system.container.is_none()),
        );
    }
    let mut findings = Vec::from_iter(two_clients(facts));
    findings.extend(blocks_operator(facts));
    // A container has its own /etc and /usr.
    if facts.system.container.is_none() {
        let checks = [
            fallback_client,
            not_loaded_at_boot,
            next_boot_unready,
            next_kernel_unready,
            toolchain_missing,
        ];
        findings.extend(checks.iter().filter_map(|check| check(facts)));
    }
    findings.extend(memory_peers_absent(facts));
    findings
}

fn two_clients(facts: &Facts) -> Option<Finding> {
    let clients = facts.running.clients();
    let others = clients.get(1..).filter(|others| !others.is_empty())?;
    let finding = Code::TwoClients
        .warning(
            "more than one peer-memory client is loaded, and the first to load takes every region",
        )
        .because(format!("they are {}", clients.join(" and ")))
        .run(format!("sudo rmmod {}", others.join(" ")));
    Some(finding.note("Then take that out of /etc/modules-load.d, or remove its package."))
}

fn blocks_operator(facts: &Facts) -> Option<Finding> {
    let (module, installed) = (facts.running.module("rs_peermem")?, &facts.installed);
    let uses_peer_core = facts.running.rs_peermem_backend.as_deref() == Some("peer-memory");
    let operators = [
        (Operator::Gpu, installed.has_gpu_operator),
        (Operator::Network, installed.has_network_operator),
    ];
    let (operator, _) = operators.into_iter().find(|(operator, is_present)| {
        *is_present && operator.is_blocked_by(&module.name, uses_peer_core)
    })?;
    let operator = operator.name();
    let summary =
        format!("rs_peermem will stop {operator} from restarting or upgrading its driver");
    let fix =
        "For peer memory, use the Helm chart. For dma-buf, the preload library needs no module.";
    let finding = Code::BlocksOperator
        .warning(summary)
        .because("the Operator unloads only the names that it knows, such as nvidia_peermem");
    Some(finding.run("sudo rmmod rs_peermem").note(fix))
}

/// NVIDIA's client is loaded, where rs_peermem is installed to take its place.
fn fallback_client(facts: &Facts) -> Option<Finding> {
    let (installed, running) = (&facts.installed, &facts.running);
    let ours = facts.client().filter(|client| client.name == OURS);
    let is_installed =
        ours.is_some() || installed.missing_tools.is_some() && facts.suits_rs_peermem();
    if !is_installed
        || installed.selects_nvidias
        || running.rs_peermem_backend.is_some()
        || running.clients() != [NVIDIAS]
    {
        return None;
    }
    let finding =
        Code::FallbackClient.warning("NVIDIA's nvidia-peermem is loaded in place of rs_peermem");
    let fault = ours.and_then(|ours| client::faults(facts, ours).into_iter().next());
    let finding = match (ours, fault) {
        (None, _) => finding
            .because("rs_peermem is not built for this kernel")
            .run(advice::sync(facts, None)),
        (_, Some(fault)) => finding
            .because(fault.summary)
            .because_all(fault.evidence)
            .steps(fault.fix),
        (Some(_), None) => finding
            .because("rs_peermem did not load, or was installed later")
            .run("journalctl --boot --unit=rs-peermem"),
    };
    let finding = finding
        .note("When no job runs, change over:")
        .run("sudo rmmod nvidia_peermem && sudo systemctl restart rs-peermem");
    Some(finding.note(format!(
        "Or, to keep NVIDIA's, set CLIENT=nvidia-peermem in {SETTINGS_FILE}."
    )))
}

fn not_loaded_at_boot(facts: &Facts) -> Option<Finding> {
    let client = *facts.running.clients().first()?;
    let fix = format!("echo {client} | sudo tee /etc/modules-load.d/{client}.conf");
    (facts.installed.loads_at_boot == Some(false)).then(|| {
        Code::NotLoadedAtBoot
            .warning(format!("{client} will be gone after a reboot"))
            .because("no enabled unit loads it, and no file in modules-load.d names it")
            .run(fix)
    })
}

/// The running kernel has a client loaded, and none on the disk that it could load again.
fn next_boot_unready(facts: &Facts) -> Option<Finding> {
    let (installed, running) = (&facts.installed, &facts.running);
    let kernel = facts.kernel().filter(|_| !installed.has_operator())?;
    let loaded = match running.rs_peermem_backend {
        Some(_) if !installed.selects_nvidias => OURS,
        Some(_) => NVIDIAS,
        None => *running.clients().first()?,
    };
    let would_load = |client: &Client| {
        !client.is_stub && client.changed.is_empty() && client.gpl_only.is_empty()
    };
    // The boot unit loads rs_peermem, whichever client is loaded now.
    let candidates = facts.clients.iter();
    let mut candidates = candidates.filter(|client| client.name == OURS || loaded != OURS);
    let first = candidates.clone().next();
    if candidates.any(would_load) {
        return None;
    }

    let evidence = match first {
        Some(client) if client.is_stub => format!("{} is a stub", client.file),
        Some(Client { file, changed, .. }) => match changed.first() {
            Some((symbol, provider)) => {
                format!("{provider} has another version of {symbol} than {file} was built for")
            }
            None => format!(
                "{file} was built for the open GPU driver, and the proprietary one is installed"
            ),
        },
        None if loaded == OURS && kernel.has_rs_peermem => return None,
        None if kernel.has_gpu_driver_file || installed.missing_tools.is_some() => format!(
            "{loaded} is loaded, and kernel {} no longer has its file",
            kernel.release
        ),
        None => return None,
    };
    let finding = Code::NextBootUnready
        .warning(format!(
            "{loaded} will not load at the next boot of this kernel"
        ))
        .because(evidence);
    Some(match first.map_or(loaded, |client| &client.name) {
        OURS => finding
            .note(
                "This builds it for the drivers that are installed, or says what it lacks, such \
                 as their source:",
            )
            .run(advice::sync(facts, Some(&kernel.release))),
        other => finding.steps(advice::rebuild(facts, other)),
    })
}

fn next_kernel_unready(facts: &Facts) -> Option<Finding> {
    let (now, next) = (facts.kernel()?, facts.installed.kernels.last()?);
    let parts = [
        ("the GPU driver", now.has_gpu_driver && !next.has_gpu_driver),
        ("OFED", now.has_ofed && !next.has_ofed),
        ("rs_peermem", now.has_rs_peermem && !next.has_rs_peermem),
    ];
    let lacking = parts.iter().filter(|(_, lacks)| *lacks);
    let (lacking, release) = (lacking.map(|(part, _)| part).join(" and "), &next.release);
    if lacking.is_empty() || version_numbers(release) <= version_numbers(&now.release) {
        return None;
    }
    let summary = format!("the next reboot may start kernel {release}, which is not ready");
    let mut finding = Code::NextKernelUnready
        .warning(summary)
        .because(format!("it lacks {lacking}, which the running kernel has"));
    if !next.has_headers {
        finding = finding.step(facts.distro().install_headers(release));
    }
    if !next.has_gpu_driver && advice::has_precompiled_driver(facts) {
        finding = finding
            .note("The GPU driver comes prebuilt here. Install its package for that kernel.");
    }
    finding = finding.step(advice::build_providers(facts, release));
    if now.has_rs_peermem {
        finding = finding.run(advice::sync(facts, Some(release)));
    }
    Some(finding)
}

fn toolchain_missing(facts: &Facts) -> Option<Finding> {
    let missing = facts.installed.missing_tools.as_ref();
    let missing = missing.filter(|tools| !tools.is_empty())?;
    let (distro, release) = (facts.distro(), &facts.installed.kernels.last()?.release);
    let finding =
        Code::ToolchainMissing.warning("the next DKMS build of rs_peermem would be skipped");
    let lacks_rust = |finding: Finding, name, tool| {
        finding
            .because(format!("there is no {name}"))
            .step(distro.install_rust_tool(tool))
    };
    Some(missing.iter().fold(finding, |finding, lack| {
        match lack {
            Lack::Settings => finding
                .because("/etc/rs-peermem.conf has a mistake")
                .note("This names the line:")
                .run(advice::sync(facts, None)),
            Lack::Headers => finding
                .because(format!("kernel {release} has no headers"))
                .step(distro.install_headers(release)),
            Lack::GpuSource => finding
                .because("there is no nv-p2p.h from the GPU driver's source")
                .step(match facts.running.driver_is_tegra() {
                    true => distro.install("nvidia-l4t-kernel-oot-headers"),
                    false => {
                        unpack_source(facts.running.driver_version.as_deref().unwrap_or("VERSION"))
                    }
                }),
            Lack::Rustc => lacks_rust(finding, "rustc", RustTool::Rustc),
            Lack::RustSrc => lacks_rust(finding, "rust-src", RustTool::CoreSource),
            Lack::Bindgen => lacks_rust(finding, "bindgen", RustTool::Bindgen),
            Lack::SupportedKernel | Lack::Other => finding
                .because(format!("the module cannot be built for kernel {release}"))
                .note("This says why:")
                .run(advice::sync(facts, None)),
        }
    }))
}

fn memory_peers_absent(facts: &Facts) -> Option<Finding> {
    let running = &facts.running;
    (running.has_memory_peers == Some(false) && !running.clients().is_empty()).then(|| {
        Code::MemoryPeersAbsent
            .warning(
                "NCCL up to 2.22.3, and older UCX and NVSHMEM, will miss the client and silently \
                 go slow",
            )
            .because(
                "they look for /sys/kernel/mm/memory_peers, which OFED cannot make on this kernel",
            )
            .note(
                "Use NCCL 2.23.4 and UCX 1.18, or later. To see whether a job has found it, look \
                 for GDRDMA in:",
            )
            .run("export NCCL_DEBUG=INFO")
    })
}
