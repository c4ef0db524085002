// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Limits and paths that make a working route slow, or make large jobs fail.

use super::distro::Distro;
use super::routes::{is_usable, takes_dma_bufs, takes_peer_memory};
use super::{Finding, Severity};
use crate::facts::{Distance, Facts, PciDevice, RdmaDevice};
use crate::output::{bytes, quote};
use std::collections::BTreeMap;

/// Less than this, of memlock or of BAR1, is soon used up.
const AMPLE: u64 = 1 << 30;

pub fn check(facts: &Facts) -> Vec<Finding> {
    let mut findings: Vec<Finding> = memlock_low(facts).into_iter().collect();
    findings.extend(gpus(facts).filter_map(bar1_small));
    findings.extend(acs_redirect(facts));
    findings.extend(iommu_translating(facts));
    findings.extend(gpus(facts).filter_map(|gpu| far_nic(facts, gpu)));
    findings.extend(link_degraded(facts));
    findings.extend(virtual_machine(facts));
    findings
}

fn gpus(facts: &Facts) -> impl Iterator<Item = &PciDevice> {
    facts.gpus().filter(|gpu| is_usable(gpu))
}

fn nics(facts: &Facts) -> impl Iterator<Item = (&RdmaDevice, &PciDevice)> {
    let capable = facts
        .nics()
        .filter(|nic| takes_peer_memory(nic) || takes_dma_bufs(facts, nic));
    capable.filter_map(|nic| Some((nic, facts.device_of(nic)?)))
}

/// Each GPU with each NIC, if both can take part.
pub fn pairs(facts: &Facts) -> Vec<(&PciDevice, &RdmaDevice, &PciDevice)> {
    let nics: Vec<_> = nics(facts).collect();
    gpus(facts)
        .flat_map(|gpu| nics.iter().map(move |&(nic, device)| (gpu, nic, device)))
        .collect()
}

fn memlock_low(facts: &Facts) -> Option<Finding> {
    let low: Vec<_> = facts
        .system
        .memlock
        .iter()
        .flatten()
        .filter(|(_, limit)| **limit < AMPLE)
        .collect();
    let mut finding = Finding::warning(
        "memlock-low",
        "a registration beyond the memlock limit fails with \"Cannot allocate memory\", even for \
         GPU memory",
    );
    for (name, limit) in &low {
        let who = if *name == "self" { "this shell" } else { name };
        finding = finding.because(format!("{who} may lock {}", bytes(**limit)));
    }
    if low
        .iter()
        .any(|(name, _)| ["self", "sshd"].contains(&name.as_str()))
    {
        finding = finding.run(
            "echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/rdma.conf  # for the \
             next login",
        );
    }
    for (name, _) in low.iter().filter(|(name, _)| *name != "self") {
        let unit = match name.as_str() {
            "dockerd" => "docker",
            "pbs_mom" => "pbs",
            "sshd" if facts.system.is_like("debian") || facts.system.is_like("ubuntu") => "ssh",
            other => other,
        };
        let (file, unit) = (
            quote(&format!(
                "/etc/systemd/system/{unit}.service.d/memlock.conf"
            )),
            quote(unit),
        );
        finding = finding
            .run(format!(
                "printf '[Service]\\nLimitMEMLOCK=infinity\\n' | sudo install -D -m 644 \
                 /dev/stdin {file}"
            ))
            .run(format!(
                "sudo systemctl daemon-reload && sudo systemctl restart {unit}"
            ));
    }
    (!low.is_empty()).then_some(finding)
}

fn bar1_small(gpu: &PciDevice) -> Option<Finding> {
    let size = bytes(gpu.bar1_bytes.filter(|size| *size < AMPLE)?);
    Some(
        Finding::warning(
            "bar1-small",
            format!(
                "GPU {} can have less than {size} registered, by all processes together",
                gpu.address
            ),
        )
        .because(format!("its BAR1 is {size}"))
        .note(
            "Register less at a time, or turn on Resizable BAR in the firmware if the GPU has it. \
             To see its use:",
        )
        .run("nvidia-smi -q -d MEMORY"),
    )
}

fn acs_redirect(facts: &Facts) -> Vec<Finding> {
    let mut between = BTreeMap::new();
    for (gpu, nic, device) in pairs(facts) {
        for bridge in gpu.bridges_to(device) {
            between.entry(bridge).or_insert((gpu, nic));
        }
    }
    between.retain(|bridge, _| {
        facts
            .device(bridge)
            .is_some_and(|it| it.redirects == Some(true))
    });
    let findings = between.into_iter().map(|(bridge, (gpu, nic))| {
        Finding::warning(
            "acs-redirect",
            format!(
                "bridge {bridge} sends peer traffic up to the CPU, which is slow or fails with \
                 vendor error 81"
            ),
        )
        .because(format!(
            "it has ACS redirection on, and lies between GPU {} and {}",
            gpu.address, nic.name
        ))
        .note(
            "This ends the IOMMU's isolation of the devices under that switch from one another, \
             so it is not for",
        )
        .note(
            "hosts that pass them to virtual machines. It lasts until a reboot; the firmware can \
             make it last.",
        )
        .run(format!("sudo setpci -s {} ECAP_ACS+6.w=0:c", quote(bridge)))
    });
    findings.collect()
}

fn iommu_translating(facts: &Facts) -> Option<Finding> {
    let translated = nics(facts).filter_map(|(nic, device)| {
        let domain = device
            .iommu
            .as_ref()
            .filter(|domain| domain.starts_with("DMA"))?;
        Some(format!(
            "{} is in an IOMMU domain of type {domain}",
            nic.name
        ))
    });
    let finding = Finding::warning(
        "iommu-translating",
        "the IOMMU translates the NIC's addresses, which keeps peer traffic from taking the short \
         way",
    )
    .because_all(translated)
    .note(
        "Passthrough gives up the IOMMU's protection against the host's own devices. After this, \
         reboot.",
    )
    .run(Distro::of(facts).add_kernel_argument("iommu=pt"));
    (!finding.evidence.is_empty()).then_some(finding)
}

fn far_nic(facts: &Facts, gpu: &PciDevice) -> Option<Finding> {
    let placed =
        nics(facts).filter(|(_, device)| !device.above.is_empty() && !gpu.above.is_empty());
    let (nic, device) = placed.min_by_key(|(_, device)| gpu.distance(device))?;
    let how = match gpu.distance(device) {
        Distance::NumaNode => "under another root complex of the same NUMA node",
        Distance::System if device.numa_node.is_some() => "on another NUMA node",
        Distance::System => "under another root complex",
        _ => return None,
    };
    Some(
        Finding::warning(
            "far-nic",
            format!(
                "no NIC shares a switch or a root complex with GPU {}, so reads from it may be \
                 slow",
                gpu.address
            ),
        )
        .because(format!("the nearest, {}, is {how}", nic.name))
        .note("Move a NIC to a slot near it, or give RDMA jobs the other GPUs. To see the slots:")
        .run("rs-peermem topo"),
    )
}

/// Only by width, since an idle GPU lowers its link's speed on purpose.
fn link_degraded(facts: &Facts) -> Vec<Finding> {
    let mut links = BTreeMap::new();
    let ends = gpus(facts)
        .map(|gpu| ("GPU", gpu))
        .chain(nics(facts).map(|(nic, device)| (&*nic.name, device)));
    for (name, device) in ends {
        // A card's functions share its link.
        let slot = device.address.split('.').next();
        links
            .entry(slot)
            .or_insert((&device.address, name, device.width));
        for switch in device
            .switches()
            .filter_map(|address| facts.device(address))
        {
            links.insert(
                Some(&switch.address),
                (&switch.address, "switch", switch.width),
            );
        }
    }
    let findings = links.into_values().filter_map(|(address, name, width)| {
        let (now, most) = width.filter(|(now, most)| now < most)?;
        Some(
            Finding::warning(
                "link-degraded",
                format!("the link of {name} {address} is narrower than it can be"),
            )
            .because(format!("it runs at x{now}, of x{most}"))
            .note("Reseat it, and check the slot's width and its bifurcation in the firmware.")
            .run(format!(
                "sudo lspci -vv -s {} | grep -E 'Lnk(Cap|Sta):'",
                quote(address)
            )),
        )
    });
    findings.collect()
}

fn virtual_machine(facts: &Facts) -> Option<Finding> {
    facts.system.is_virtual.then(|| {
        Finding::new(
            Severity::Info,
            "virtual-machine",
            "the host's ACS and ATS cannot be seen from here, and if they are wrong, transfers \
             corrupt silently",
        )
        .because("the CPU's flags or the firmware's tables show a hypervisor")
        .run("rs-peermem selftest")
    })
}
