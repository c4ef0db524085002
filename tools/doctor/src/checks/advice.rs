// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fixes that several findings share.

use crate::code::Finding;
use crate::topology::Topology;
use itertools::chain;
use rs_peermem_host::clients::{MELLANOXS, OURS};
use rs_peermem_host::distro::Family;
use rs_peermem_host::facts::{Facts, PciDevice};
use rs_peermem_host::{quote, Step};

pub fn has_precompiled_driver(facts: &Facts) -> bool {
    facts.installed.dkms_has_gpu_driver == Some(false)
}

/// Has DKMS build rs_peermem for the kernel `release`, or else for all. No setting of DKMS's stops
/// it.
pub fn sync(facts: &Facts, release: Option<&str>) -> String {
    let release = release.map_or(String::new(), |release| format!(" {}", quote(release)));
    format!("sudo {} sync{release}", facts.installed.setup_program())
}

/// Has DKMS build the GPU driver and OFED for the kernel `release`.
pub fn build_providers(facts: &Facts, release: &str) -> Step {
    let release = quote(release);
    Step::run(match facts.installed.has_no_autoinstall {
        true => format!(
            "for it in $(cd /var/lib/dkms && ls -d mlnx*/*/source nvidia*/*/source 2>/dev/null); \
             do sudo dkms install \"${{it%/source}}\" -k {release}; done"
        ),
        false => format!("sudo dkms autoinstall -k {release}"),
    })
}

/// The note `offer`, unless rs_peermem cannot be built for this host's GPU driver.
pub fn offer_module(facts: &Facts, offer: &str) -> Option<Step> {
    facts.suits_rs_peermem().then(|| Step::note(offer))
}

/// Builds a client again, by the name that modprobe has for it.
pub fn rebuild(facts: &Facts, client: &str) -> Vec<Step> {
    let (step, offer) = match client {
        OURS => {
            let command = sync(facts, None) + " && sudo systemctl restart rs-peermem";
            return vec![Step::run(command)];
        }
        MELLANOXS => (
            Step::note("nv_peer_mem is no longer maintained. Remove it, and use nvidia-peermem."),
            "Or install rs-peermem-dkms.",
        ),
        _ if has_precompiled_driver(facts) => (
            Step::note(
                "A precompiled driver's module cannot be built again. Install a driver that DKMS \
                 builds.",
            ),
            "Or install rs-peermem-dkms, which builds beside that driver and leaves it as it is.",
        ),
        _ => (
            Step::run(
                "for it in $(cd /var/lib/dkms && ls -d nvidia*/*/source); do sudo dkms unbuild \
                 \"${it%/source}\"; sudo dkms install \"${it%/source}\"; done",
            ),
            "Or install rs-peermem-dkms, which keeps up by itself.",
        ),
    };
    chain([step], offer_module(facts, offer)).collect()
}

/// For a GPU that has no GPUDirect RDMA.
pub fn host_memory() -> [Step; 2] {
    [
        Step::note(
            "Allocate the buffers with cudaHostAlloc, and register them with plain ibv_reg_mr. To \
             check that:",
        ),
        Step::run(
            "rs-peermem doctor --require host-memory && rs-peermem selftest --require host-memory",
        ),
    ]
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
    let (packages, version) = (facts.driver_packages(), facts.running.gpu_driver_version());
    vec![
        Step::note("For dma-buf, change to NVIDIA's open modules, and reboot."),
        packages.switch_to_open(&facts.distro(), version),
    ]
}

/// What would let `ibv_reg_mr` take a GPU pointer, on a host whose NICs ask no core.
pub fn peer_memory(topology: &Topology<'_>) -> Vec<Step> {
    let facts = topology.facts;
    let has_nic = |driver| topology.any_data_nic(|nic| nic.rdma.is_driven_by(driver)) == Some(true);
    let note = if facts.running.driver_has_nv_p2p == Some(false) {
        "For peer memory, use a GPU driver that has nv-p2p."
    } else if has_nic("efa") {
        "For peer memory, run Amazon's EFA installer, which provides efa_nv_peermem."
    } else if has_nic("bnxt") || has_nic("ionic") {
        "For peer memory, use the NIC vendor's own RDMA driver, with its ib_peer_mem module."
    } else if topology.any_data_nic(|nic| nic.rdma.is_mellanox()) == Some(false) {
        "No NIC here has a driver that takes peer memory."
    } else if facts.installed.has_operator() {
        "For peer memory, have the Network Operator deploy OFED (ofedDriver in NicClusterPolicy), \
         and check that its driver pod is ready."
    } else if facts.system.container.is_some() {
        "For peer memory, the host needs OFED."
    } else {
        return get_peer_core(facts);
    };
    vec![Step::note(note)]
}

fn get_peer_core(facts: &Facts) -> Vec<Step> {
    let (distro, mut steps) = (facts.distro(), Vec::new());
    // A cloud's own kernel, or a precompiled driver, would be left behind.
    if distro.family() == Family::Ubuntu
        && !facts.system.is_virtual
        && !has_precompiled_driver(facts)
    {
        steps.push(Step::note(
            "For peer memory, boot a kernel that has the core:",
        ));
        steps.push(
            distro.install(match facts.system.release().ends_with("-64k") {
                true => "linux-nvidia-64k",
                false => "linux-nvidia",
            }),
        );
    }
    steps.push(Step::note(match steps.is_empty() {
        true => "For peer memory, get the core with OFED, from NVIDIA's DOCA repository:",
        false => "Or get the core with OFED, from NVIDIA's DOCA repository:",
    }));
    steps.extend(distro.install_ofed_modules(facts.installed.ofed_release.as_deref()));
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
