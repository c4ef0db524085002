// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The peer-memory client: why none is loaded, or why none could be.

use super::advice;
use crate::code::{Code, Finding};
use rs_peermem_host::facts::{Client, Facts};
use rs_peermem_host::gpu_driver::is_nv_p2p;
use rs_peermem_host::gpu_source::WORKING_DRIVERS;
use rs_peermem_host::modprobe::allow_unsupported;
use rs_peermem_host::{version_numbers, Severity};

/// Returns the finding without a fix, which the caller adds.
pub fn stub(client: &Client) -> Finding {
    Code::StubPeermem
        .warning(
            "the installed nvidia-peermem is a stub, and loading it gives \"Invalid argument\"",
        )
        .because(format!(
            "{} imports nothing of the GPU driver or of a peer-memory core",
            client.file
        ))
}

/// Why the kernel would not load `client`.
pub fn faults(facts: &Facts, client: &Client) -> Vec<Finding> {
    let (name, rebuild) = (&client.name, advice::rebuild(facts, &client.name));
    let mut findings = Vec::new();
    if !client.gpl_only.is_empty() {
        let summary =
            format!("{name} was built for the open GPU driver, and the proprietary one is running");
        let imports = client.gpl_only[..client.gpl_only.len().min(4)].join(", ");
        findings.push(
            Code::LicenceConflict
                .error(summary)
                .because(format!("it imports {imports}, which only GPL code may"))
                .because("the kernel reports that as \"Unknown symbol\"")
                .steps(rebuild),
        );
    } else if let Some((symbol, _)) = client.changed.first() {
        let provider = match symbol {
            _ if is_nv_p2p(symbol) => "the GPU driver",
            _ if symbol.starts_with("ib_") => "OFED",
            _ => "the kernel",
        };
        let changes = client.changed.iter().take(4);
        findings.push(
            Code::SymbolVersionMismatch
                .error(format!("{provider} has changed since {name} was built"))
                .because_all(
                    changes.map(|(symbol, file)| format!("{file} has another version of {symbol}")),
                )
                .steps(rebuild),
        );
    }
    if facts.system.enforces_signatures && client.is_trusted == Some(false) {
        findings.push(untrusted(facts, client));
    }
    if facts.system.refuses_unsupported && client.is_unsupported {
        findings.push(unsupported(name));
    }
    findings
}

pub fn untrusted(facts: &Facts, client: &Client) -> Finding {
    let Client { name, file, .. } = client;
    let summary = format!("the kernel demands signed modules, and does not trust {name}");
    let finding = Code::SignatureUntrusted.error(summary);
    let finding = match client.is_signed {
        true => finding.because(format!("the key that signed {file} is not enrolled")),
        false => finding
            .because(format!("{file} is not signed"))
            .note("DKMS signs from version 3.0.4 on.")
            .steps(advice::rebuild(facts, name)),
    };
    let vendors = advice::has_precompiled_driver(facts).then_some(
        "a precompiled GPU driver is signed by its vendor, whose key does not cover DKMS's \
             builds",
    );
    finding
        .because_all(vendors.map(String::from))
        .step(facts.distro().enrol_dkms_key())
        .note("Then reboot, and confirm at the console.")
}

pub fn unsupported(name: &str) -> Finding {
    let summary = format!("modprobe loads only modules that SUSE supports, and {name} is not one");
    Code::ModuleUnsupported
        .error(summary)
        .because("allow_unsupported_modules is 0, and the module has no `supported` tag")
        .steps(allow_unsupported())
}

pub fn not_loaded(facts: &Facts, severity: Severity, client: Option<&Client>) -> Finding {
    let summary =
        "no peer-memory client is loaded, so ibv_reg_mr on GPU memory fails with \"Bad address\"";
    let finding = Code::ClientNotLoaded
        .finding(severity, summary)
        .because("/proc/kallsyms has a peer-memory core, and /proc/modules has no client of it");
    let rebuild = advice::rebuild(facts, "rs_peermem");
    match client {
        Some(client) if client.is_dma_buf_backend => finding
            .because("rs_peermem was built before there was a core")
            .run("sudo modprobe -r rs_peermem")
            .steps(rebuild),
        Some(client) if client.is_stub => finding
            .note("Once the stub is replaced:")
            .run("sudo modprobe nvidia-peermem"),
        Some(client) if ["rs_peermem", "nv_peer_mem"].contains(&&*client.name) => {
            finding.run(format!("sudo modprobe {}", client.name))
        }
        None if facts.installed.has_gpu_operator => finding
            .because(
                "the GPU driver is in the GPU Operator's container, where modprobe does not look",
            )
            .note(
                "Set driver.rdma.enabled=true in the GPU Operator's values, and \
                 driver.rdma.useHostMofed=true if OFED is the host's.",
            )
            .note("If that is set, restart this node's driver pod while no job uses a GPU.")
            .steps(advice::offer_module(
                facts,
                "Or leave it false, and install rs_peermem's Helm chart.",
            )),
        None if facts.installed.selects_nvidias => finding
            .because("/etc/rs-peermem.conf selects NVIDIA's client, and this kernel has none")
            .note("Install the GPU driver's nvidia-peermem, or remove the setting CLIENT."),
        None if facts.installed.missing_tools.is_some() && facts.suits_rs_peermem() => finding
            .because("DKMS has rs_peermem, but has not built it for this kernel")
            .steps(rebuild),
        None if matches!(
            version_numbers(facts.running.gpu_driver_version())[..],
            [..470, ..]
        ) =>
        {
            finding
                .because("a GPU driver before 470 comes with no client")
                .note(format!("To get one, {WORKING_DRIVERS}."))
        }
        _ => finding
            .run("sudo modprobe nvidia-peermem")
            .steps(advice::offer_module(
                facts,
                "Or install rs-peermem-dkms, which loads at each boot.",
            )),
    }
}
