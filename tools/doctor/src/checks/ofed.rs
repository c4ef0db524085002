// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An OFED that is installed, but whose peer-memory core is not running.

use super::advice;
use crate::code::{Code, Finding};
use itertools::Itertools;
use rs_peermem_host::facts::{Facts, PciDevice, Running};
use rs_peermem_host::{quote, Step};

const UNLOADED_BY_OPENIBD: [&str; 10] = [
    "ib_core",
    "ib_cm",
    "ib_ipoib",
    "ib_umad",
    "ib_uverbs",
    "iw_cm",
    "mlx4_ib",
    "mlx5_ib",
    "rdma_cm",
    "rdma_ucm",
];

pub fn check(facts: &Facts) -> Option<Finding> {
    facts.has_peer_core().filter(|has| !has)?;
    let (installed, distro) = (&facts.installed, facts.distro());
    // OFED's files are then those of a container, and say nothing of the host's modules.
    let is_in_a_container = installed.has_network_operator || facts.system.container.is_some();
    let is_of_no_use = facts.any_gpu(PciDevice::has_gpudirect) == Some(false)
        || facts.nics().next().is_some() && !facts.nics().any(|nic| nic.is_mellanox());
    if is_in_a_container || is_of_no_use {
        return None;
    }
    let kernel = facts.kernel()?;
    let release = &kernel.release;
    if kernel.has_ofed {
        return Some(advice::with_signature_advice(facts, not_running(facts)));
    }

    let with_modules = installed.kernels.iter().filter(|it| it.has_ofed);
    let mut evidence: Vec<String> = with_modules
        .map(|it| &it.release)
        .chain(&installed.ofed_built_for)
        .filter(|it| *it != release)
        .sorted()
        .dedup()
        .map(|other| format!("it is built for {other}"))
        .collect();
    if installed.ofed_default_dangles {
        evidence.push("/usr/src/ofa_kernel/default is a link to nothing".into());
    }
    // A removal leaves the builds' directories behind, but neither programs nor modules.
    let is_only_remains = installed.ofed_built_for.contains(release)
        && !installed.kernels.iter().any(|it| it.has_ofed);
    if !evidence.is_empty() && !is_only_remains {
        let finding = Code::OfedWrongKernel
            .error(format!(
                "OFED is not built for the running kernel, {release}"
            ))
            .because_all(evidence)
            .step(distro.install_headers(release))
            .step(advice::build_providers(facts, release))
            .note("Or, if OFED is not built by DKMS here:")
            .step(build_for_this_kernel(facts));
        return Some(restart(finding, &facts.running));
    }
    installed.has_ofed_programs.then(|| {
        let finding = Code::OfedModulesMissing
            .error("OFED's programs are installed, but its kernel modules are not")
            .because(format!(
                "kernel {release} has only its own ib_core, so openibd has nothing to load"
            ))
            .note("The package must be of this OFED, and for this kernel.")
            .steps(distro.install_ofed_modules(installed.ofed_release.as_deref()))
            .note("If there is none for this kernel:")
            .step(build_for_this_kernel(facts));
        restart(finding, &facts.running)
    })
}

fn build_for_this_kernel(facts: &Facts) -> Step {
    Step::note(match facts.installed.is_mlnx_ofed {
        true => "In MLNX_OFED's directory, run `sudo ./mlnxofedinstall --add-kernel-support`.",
        false => "Build OFED for this kernel. DOCA has doca-kernel-support for that.",
    })
}

fn not_running(facts: &Facts) -> Finding {
    let state = match facts.running.module("ib_core") {
        Some(core) if core.taint.contains('O') => {
            "OFED's ib_core is loaded, but the module that has the core is not"
        }
        Some(_) => "the ib_core that is loaded is the kernel's own: it has no O taint",
        None => "no ib_core is loaded",
    };
    let finding = Code::OfedNotRunning
        .error("OFED is installed, but its modules are not the ones running")
        .because(
            "OFED's modules for this kernel are on the disk, and /proc/kallsyms has no \
         ib_register_peer_memory_client",
        )
        .because(state)
        .note("Rebuilding the peer-memory module will not help.");
    restart(finding, &facts.running)
        .note("Or, as the initramfs may have the old modules:")
        .step(facts.distro().refresh_initramfs_and_reboot())
}

/// Adds the restart of OFED, after whatever stands in its way.
fn restart(mut finding: Finding, running: &Running) -> Finding {
    let (mut seen, mut order) = (Vec::new(), Vec::new());
    for base in ["rdma_cm", "ib_core"] {
        users_first(running, base, &mut seen, &mut order);
    }
    order.retain(|name| !UNLOADED_BY_OPENIBD.contains(name));
    if !order.is_empty() {
        let words = order.iter().map(|name| quote(name)).join(" ");
        finding = finding
            .because(format!(
                "openibd cannot unload the running stack while these hold it: {}",
                order.join(", ")
            ))
            .note(
                "Live NFS-over-RDMA, iSER or SRP mounts and targets use these. Stop those first, \
                 or reboot instead.",
            )
            .run(format!("sudo rmmod {words}"));
    }
    finding.run("sudo systemctl restart openibd")
}

/// Appends `name` to `order`, after all that use it.
fn users_first<'a>(
    running: &'a Running,
    name: &'a str,
    seen: &mut Vec<&'a str>,
    order: &mut Vec<&'a str>,
) {
    if !seen.contains(&name) {
        seen.push(name);
        for user in running.module(name).iter().flat_map(|module| &module.users) {
            users_first(running, user, seen, order);
        }
        order.push(name);
    }
}
