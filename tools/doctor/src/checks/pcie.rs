// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What on PCIe stops or slows the traffic between a GPU and its NIC.

use super::{iommu, Condition, Context, Unread};
use crate::code::{Code, Finding};
use crate::routes::Route;
use crate::topology::{Nic, Obstacle, Pair, Topology};
use rs_peermem_host::facts::{Distance, PciDevice};
use rs_peermem_host::{quote, Step};

pub fn has_path(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    let reaches_a_gpu = |nic: &Nic<'_>| {
        let mut gpus = topology.usable_gpus().peekable();
        nic.is_ready()
            && (gpus.peek().is_none() || gpus.any(|gpu| topology.reaches(route, gpu, nic)))
    };
    let is_moot = route == Route::HostMemory || !topology.any_nic_for(route, Nic::is_ready);
    let holds = is_moot || topology.any_nic_for(route, reaches_a_gpu);
    vec![(Some(holds), "no NIC can reach a GPU over PCIe")]
}

/// For each GPU that even its nearest NIC cannot reach, on some route.
pub fn obstacles(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    let check = |pair: Pair<'_>| match pair.path.obstacle {
        None | Some(Obstacle::Iommu) => iommu::blocks(context, &pair),
        Some(Obstacle::Chipset) => Some(chipset_unsupported(&pair.gpu.address)),
    };
    // If the GPU's own NIC has a clear path and is down, that is the fault.
    let is_the_cause = |pair: &Pair<'_>| {
        let own = topology.own_card(pair.gpu);
        own.is_none_or(|card| {
            card.is_live() || topology.bus.path(pair.gpu, card.device).obstacle.is_some()
        })
    };
    let pairs = topology.pairs().into_iter();
    pairs.filter(is_the_cause).filter_map(check).collect()
}

fn chipset_unsupported(gpu: &str) -> Finding {
    Code::ChipsetUnsupported
        .error("NVIDIA's driver refuses peer-to-peer DMA through this CPU's root complex")
        .about(gpu)
        .because(format!("GPU {gpu} shares no PCIe switch with a NIC"))
        .note(
            "Put the GPU and a NIC under one PCIe switch. Or lift the check and reboot, if \
             `rs-peermem selftest` then passes:",
        )
        .run(
            "echo 'options nvidia NVreg_GrdmaPciTopoCheckOverride=1' | sudo tee \
             /etc/modprobe.d/nvidia-grdma.conf",
        )
}

pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let (topology, gpus) = (context.topology, || context.topology.usable_gpus());
    let (is_guest, pairs) = (topology.facts.is_guest_or_cloud(), topology.pairs());
    let mut findings = Vec::from_iter(gpus().filter_map(|gpu| data_direct_isolated(topology, gpu)));
    // A guest's bridges and IOMMU are emulated, and Grace's GPUs are not reached over PCIe.
    let on_pcie = || pairs.iter().filter(|it| !it.gpu.is_coherent() && !is_guest);
    findings.extend(on_pcie().flat_map(|pair| acs_redirect(topology, pair)));
    findings.extend(on_pcie().filter_map(|pair| iommu::translates(context, pair)));
    let distances = gpus().filter_map(|gpu| Some(gpu.distance(topology.own_card(gpu)?.device)));
    let distances: Vec<Distance> = distances.collect();
    let with_own_nic = distances.iter().filter(|it| it.is_under_switches()).count();
    if shares_nics_over_nvlink(
        topology,
        with_own_nic,
        distances.contains(&Distance::System),
    ) {
        return findings;
    }
    if !is_guest {
        findings.extend(gpus().filter_map(|gpu| far_nic(topology, gpu, with_own_nic)));
    }
    findings.extend(pairs.iter().find_map(|it| nccl_needs_setting(topology, it)));
    findings
}

pub fn unread(topology: &Topology<'_>) -> Vec<Unread> {
    let is_unpaired =
        |device: &PciDevice| device.is_data_direct() && device.data_direct_for.is_none();
    let lacks_acs = |pair: &Pair<'_>| pair.path.redirects.is_none();
    vec![
        (topology.pairs().iter().any(lacks_acs), "ACS (needs root)"),
        (
            topology.facts.devices().any(is_unpaired),
            "which NIC each Data Direct function belongs to (needs root)",
        ),
    ]
}

fn acs_redirect(topology: &Topology<'_>, pair: &Pair<'_>) -> Vec<Finding> {
    // Data Direct needs the redirection.
    if topology.bus.data_direct_beside(pair.gpu).is_some() {
        return Vec::new();
    }
    let finding = |bridge: &String| {
        Code::AcsRedirect
            .warning(
                "a bridge sends peer traffic up to the CPU, which is slow or fails with vendor \
                 error 81",
            )
            .about(bridge)
            .because(format!(
                "{bridge} has ACS redirection on, and lies between a GPU and its NIC"
            ))
            .steps(match pair.device.is_connectx_with_switch() {
                true => vec![
                    Step::note(
                        "ConnectX-8 needs redirection at some bridges. rdma-core's rdma_topo \
                         knows which:",
                    ),
                    Step::run("sudo rdma_topo check"),
                ],
                false => vec![
                    Step::note(
                        "This ends the IOMMU's isolation of the devices under a switch, so it is \
                         not for hosts that pass them to guests.",
                    ),
                    Step::note("It lasts until a reboot; the firmware can make it last."),
                    Step::run(format!("sudo setpci -s {} ECAP_ACS+6.w=0:c", quote(bridge))),
                ],
            })
    };
    let redirects =
        |bridge: &&String| topology.bus.device(bridge).and_then(|it| it.redirects) == Some(true);
    let bridges = pair.gpu.bridges_to(pair.device).into_iter();
    bridges.filter(redirects).map(finding).collect()
}

fn data_direct_isolated(topology: &Topology<'_>, gpu: &PciDevice) -> Option<Finding> {
    let function = topology.bus.data_direct_beside(gpu)?;
    let (own, its) = gpu.iommu_group.zip(function.iommu_group)?;
    // Only Grace is known to need one group, and a guest's groups are made up.
    (own != its && gpu.is_coherent() && !topology.facts.system.is_virtual).then(|| {
        Code::DataDirectIsolated
            .warning("Data Direct cannot be used, because it is not in its GPU's IOMMU group")
            .about(&gpu.address)
            .because(format!(
                "GPU {} is in group {own}, and the Data Direct function {} in group {its}",
                gpu.address, function.address
            ))
            .note(
                "rdma-core's rdma_topo knows the ACS settings that join them. After this, reboot.",
            )
            .run("sudo rdma_topo write-grub-acs")
    })
}

/// Whether the GPUs that have no NIC are meant to use another's. A lost NIC leaves uneven shares,
/// or a NUMA node with none.
fn shares_nics_over_nvlink(topology: &Topology<'_>, with_own_nic: usize, any_remote: bool) -> bool {
    let is_even = || topology.gpus.len() % with_own_nic == 0 && (with_own_nic == 1 || !any_remote);
    with_own_nic > 0
        && topology.facts.has_nvlink_board()
        && (topology.facts.system.container.is_some() && !any_remote || is_even())
}

fn far_nic(topology: &Topology<'_>, gpu: &PciDevice, with_own_nic: usize) -> Option<Finding> {
    let card = topology.own_card(gpu)?;
    let is_placed = !card.device.above.is_empty() && !gpu.above.is_empty();
    let has_data_direct = topology.bus.data_direct_beside(gpu).is_some();
    if !is_placed || gpu.is_coherent() || has_data_direct {
        return None;
    }
    let place = match gpu.distance(card.device) {
        Distance::NumaNode => "under another root complex of the same NUMA node",
        Distance::System if card.device.numa_node.is_some() => "on another NUMA node",
        Distance::System => "under another root complex",
        _ => return None,
    };
    let (facts, address) = (topology.facts, &gpu.address);
    let has_only_some_nics =
        topology.nics.iter().any(Nic::lacks_node) || topology.gpus.len() < facts.gpus().count();
    let has_lost_one =
        2 * with_own_nic > topology.gpus.len() || with_own_nic > 0 && facts.has_nvlink_board();
    if has_lost_one && !has_only_some_nics {
        let fix = "If it had one, that NIC has left the PCI bus. Power-cycle the node, and check \
                   the card.";
        let finding = Code::FarNic
            .warning("a GPU lacks the NIC that others have under their switches")
            .because(format!("GPU {address}: the nearest NIC is {place}"));
        return Some(finding.about(address).note(fix));
    }
    let name = card
        .rdma
        .first()
        .map_or(&card.device.address, |nic| &nic.name);
    let fix = match has_only_some_nics || facts.system.container.is_some() {
        true => {
            "Give the container a GPU and a NIC that are near each other. On the host, this shows \
             the pairs:"
        }
        false => {
            "Move a NIC to a slot near it, or give RDMA jobs the other GPUs. To see the slots:"
        }
    };
    let finding = Code::FarNic
        .warning("a GPU shares no switch or root complex with a NIC, so reads from it may be slow")
        .because(format!("GPU {address}: the nearest, {name}, is {place}"));
    Some(finding.about(address).note(fix).run("rs-peermem topo"))
}

/// By default NCCL uses GPUDirect RDMA only within switches. Amazon's plugin sets that up itself.
fn nccl_needs_setting(topology: &Topology<'_>, pair: &Pair<'_>) -> Option<Finding> {
    let card = topology.own_card(pair.gpu)?;
    let own = topology.bus.path(pair.gpu, card.device);
    if own.distance.is_under_switches()
        || pair.nic.rdma.is_efa()
        || topology.bus.data_direct_beside(pair.gpu).is_some()
    {
        return None;
    }
    let (gpu, nic, distance) = (&pair.gpu.address, &pair.nic.rdma.name, pair.path.distance);
    // NCCL takes a NUMA node for one root complex.
    let level = match distance {
        Distance::System => "SYS",
        _ => "PHB",
    };
    let advice = if pair.gpu.is_coherent() {
        "NCCL 2.27 and later use it on Grace. For 2.26 set NCCL_NET_GDR_C2C=1, and for older ones:"
    } else if topology.facts.system.is_virtual {
        "A guest does not see the real switches. Set NCCL_TOPO_FILE to the provider's file, if \
         its image does not. Or:"
    } else {
        "Measure a job with and without this, since some CPUs forward peer traffic slowly:"
    };
    let finding = Code::NcclNeedsSetting
        .info("NCCL may leave GPUDirect RDMA off, since no switch joins a GPU and its NIC")
        .because(format!("GPU {gpu} and {nic} are {} apart", distance.name()))
        .note(advice);
    Some(finding.run(format!("export NCCL_NET_GDR_LEVEL={level}")))
}
