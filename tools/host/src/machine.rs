// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What kind of machine a host is.

use crate::Host;
use std::io::Read;

/// In the firmware's vendor or product. arm64 has no CPU flag for a guest.
const HYPERVISORS: [&str; 14] = [
    "Alibaba Cloud ECS",
    "Amazon EC2",
    "Bochs",
    "Cloud Hypervisor",
    "DigitalOcean",
    "Google Compute",
    "KVM",
    "KubeVirt",
    "OpenStack",
    "QEMU",
    "VMware",
    "Virtual Machine",
    "VirtualBox",
    "Xen",
];

pub fn is_virtual(host: &Host) -> bool {
    let text = |path: &str| host.text(path).unwrap_or_default();
    let dmi = text("/sys/class/dmi/id/sys_vendor") + &text("/sys/class/dmi/id/product_name");
    let by_firmware = HYPERVISORS.iter().any(|name| dmi.contains(name)) && !dmi.contains("metal");
    let cpu = first_cpu(host);
    let flags = cpu_field(&cpu, "flags").unwrap_or_default();
    by_firmware || flags.split(' ').any(|flag| flag == "hypervisor")
}

/// A host that can run such guests has the CPU's `sev` flags too, and none of these devices.
pub fn is_confidential(host: &Host) -> bool {
    let has_device = |name: &&str| {
        ["/dev", "/sys/class/misc"]
            .iter()
            .any(|dir| host.metadata(format!("{dir}/{name}")).is_ok())
    };
    let cpu = first_cpu(host);
    let mut flags = cpu_field(&cpu, "flags").unwrap_or_default().split(' ');
    ["sev-guest", "tdx_guest"].iter().any(has_device) || flags.any(|flag| flag == "tdx_guest")
}

/// The kernel makes `/proc/cpuinfo` a CPU at a time, and the first will do.
pub fn first_cpu(host: &Host) -> String {
    let mut start = Vec::new();
    let _ = host
        .open("/proc/cpuinfo")
        .and_then(|file| file.take(8192).read_to_end(&mut start));
    String::from_utf8_lossy(&start).into()
}

/// A value in the text of [`first_cpu`].
pub fn cpu_field<'a>(cpu: &'a str, key: &str) -> Option<&'a str> {
    let mut fields = cpu.lines().filter_map(|line| line.split_once(':'));
    fields.find_map(|(name, value)| (name.trim() == key).then_some(value.trim()))
}
