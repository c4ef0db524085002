// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why the kernel or modprobe has just refused to load rs_peermem.

use crate::checks::{client, ofed};
use rs_peermem_host::clients::OURS;
use rs_peermem_host::facts::Facts;
use rs_peermem_host::{Diagnostic, Host};

/// What the kernel or modprobe complained of.
#[derive(Clone, Copy, PartialEq)]
pub enum Complaint {
    Signature,
    Unsupported,
    Symbols,
    Other,
}

pub fn explain(host: &Host, complaint: Complaint) -> Diagnostic {
    let facts = Facts::gather(host);
    let module = facts.client().filter(|client| client.name == OURS);
    let has_gpu_driver =
        facts.running.module("nvidia").is_some() || facts.running.driver_is_tegra();
    let plain = |problem: &str, remedy: &str| Diagnostic::new(problem, [], remedy);

    if complaint == Complaint::Unsupported {
        return client::unsupported(OURS).without_code();
    }
    if complaint == Complaint::Signature {
        let refusal = match module.filter(|module| has_gpu_driver || !module.is_signed) {
            Some(module) => client::untrusted(&facts, module).without_code(),
            None => Diagnostic::error(
                (),
                "the kernel does not trust the key that signed the GPU driver",
            )
            .step(facts.distro().enrol_dkms_key()),
        };
        return match host.has_secure_boot() {
            true => refusal,
            false => refusal.note(
                "Enrolled keys count only under Secure Boot. Turn that on, or use a key that is \
                 built into the kernel.",
            ),
        };
    }
    let fault = module.and_then(|module| {
        let of_ofed = ofed::check(&facts).filter(|_| !module.is_dma_buf_backend);
        client::faults(&facts, module)
            .into_iter()
            .next()
            .or(of_ofed)
    });
    if let Some(fault) = fault {
        return fault.without_code();
    }
    let missing = module.iter().flat_map(|module| &module.missing).take(8);
    let missing: Vec<String> = missing
        .map(|symbol| format!("nothing that is installed exports {symbol}"))
        .collect();
    match complaint {
        _ if !missing.is_empty() => plain(
            "a module that rs_peermem needs is not installed",
            "install the GPU driver and OFED for this kernel",
        )
        .because_all(missing),
        _ if !has_gpu_driver => plain(
            "the GPU driver does not load, and rs_peermem needs it",
            "fix `modprobe nvidia` first",
        ),
        Complaint::Symbols => plain(
            "the GPU driver or the RDMA modules that are running are not those that are installed",
            "reboot, after refreshing the initramfs if it has them; building again will not help",
        ),
        _ => plain("rs_peermem did not load", "see dmesg"),
    }
}
