// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fixes that several findings share.

use crate::code::Finding;

use crate::topology::Topology;
use rs_peermem_host::distro::Family;
use rs_peermem_host::facts::{Facts, PciDevice};
use rs_peermem_host::Step;

pub fn has_precompiled_driver(facts: &Facts) -> bool {
    facts.installed.dkms_has_gpu_driver == Some(false)
}

/// Builds a client again, by the name that modprobe has for it.
pub fn rebuild(facts: &Facts, client: &str) -> Step {
    match client {
        "rs_peermem" => Step::run("sudo systemctl restart rs-peermem"),
        "nv_peer_mem" => Step::note(
            "nv_peer_mem is no longer maintained. Remove it, and install rs-peermem-dkms.",
        ),
        _ if has_precompiled_driver(facts) => Step::note(
            "A precompiled driver's module cannot be built again. rs-peermem-dkms builds beside \
             that driver, and leaves it as it is.",
        ),
        _ => Step::run(
            "for it in $(dkms status | grep -o '^nvidia[^,]*' | sort -u); do sudo dkms unbuild \
             $it; sudo dkms install $it; done",
        ),
    }
}

/// From the proprietary kernel modules to the open ones.
pub fn open_driver(facts: &Facts) -> Vec<Step> {
    if !facts.gpus().all(PciDevice::suits_the_open_driver) {
        return vec![Step::note(
            "dma-buf needs NVIDIA's open modules, which support only Turing and later.",
        )];
    }
    if facts.installed.has_gpu_operator {
        return vec![Step::note(
            "For dma-buf, set driver.kernelModuleType=open in the GPU Operator's values.",
        )];
    }
    let version = facts.running.driver_version.as_deref().unwrap_or_default();
    vec![
        Step::note("For dma-buf, change to NVIDIA's open modules, and reboot."),
        facts
            .driver_packages()
            .switch_to_open(&facts.distro(), version),
    ]
}

/// What would let `ibv_reg_mr` take a GPU pointer, on a host whose NICs ask no core.
pub fn peer_memory(topology: &Topology<'_>) -> Vec<Step> {
    let (facts, distro) = (topology.facts, topology.facts.distro());
    let has_nic = |driver| topology.any_data_nic(|nic| nic.rdma.is_driven_by(driver)) == Some(true);
    if has_nic("efa") {
        return vec![Step::note(
            "For peer memory, run Amazon's EFA installer, which provides efa_nv_peermem.",
        )];
    }
    if has_nic("bnxt") || has_nic("ionic") {
        return vec![Step::note(
            "For peer memory, use the NIC vendor's own RDMA driver, with its ib_peer_mem module.",
        )];
    }
    if topology.any_data_nic(|nic| nic.rdma.is_mellanox()) == Some(false) {
        return vec![Step::note(
            "No NIC here has a driver that takes peer memory.",
        )];
    }
    if facts.installed.has_network_operator || facts.installed.has_gpu_operator {
        return vec![Step::note(
            "For peer memory, have the Network Operator deploy OFED (ofedDriver in \
             NicClusterPolicy), and check that its driver pod is ready.",
        )];
    }
    if facts.system.container.is_some() {
        return vec![Step::note("For peer memory, the host needs OFED.")];
    }
    let mut steps = Vec::new();
    // A cloud's own kernel, or a precompiled driver, would be left behind.
    if distro.family() == Family::Ubuntu
        && !facts.system.is_virtual
        && !has_precompiled_driver(facts)
    {
        steps.push(Step::note(
            "For peer memory, boot a kernel that has the core:",
        ));
        let has_64k_pages = facts
            .system
            .kernel
            .as_ref()
            .is_some_and(|it| it.ends_with("-64k"));
        steps.push(distro.install(if has_64k_pages {
            "linux-nvidia-64k"
        } else {
            "linux-nvidia"
        }));
    }
    steps.push(Step::note(match steps.is_empty() {
        true => "For peer memory, get the core with OFED, from NVIDIA's DOCA repository:",
        false => "Or get the core with OFED, from NVIDIA's DOCA repository:",
    }));
    steps.push(distro.install_ofed_modules());
    if matches!(distro.family(), Family::RedHat | Family::Suse) {
        steps.push(Step::note(
            "That package suits only the stock kernel. For another, doca-kernel-support builds \
             one.",
        ));
    }
    steps
}

/// For a finding whose fix is to load a module that DKMS may have built.
pub fn with_signature_advice(facts: &Facts, finding: Finding) -> Finding {
    if !facts.system.enforces_signatures {
        return finding;
    }
    finding
        .because("the kernel demands signed modules")
        .note("If a load says \"Key was rejected\", enrol DKMS's key, and reboot:")
        .step(facts.distro().enrol_dkms_key())
}

/// For a fault in the hardware, where `by_hand` is what its owner would do.
pub fn repair(facts: &Facts, by_hand: &str) -> Step {
    Step::note(match facts.is_guest_or_cloud() {
        true => "The hardware is the provider's. Report the fault, or replace the instance.",
        false => by_hand,
    })
}
