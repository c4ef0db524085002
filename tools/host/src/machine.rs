// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What kind of machine a host is.

use crate::sysfs::field;
use crate::Host;
use itertools::iproduct;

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
    by_firmware || has_cpu_flag(host, "hypervisor")
}

/// A host that can run such guests has the CPU's `sev` flags too, and none of these devices.
pub fn is_confidential(host: &Host) -> bool {
    let has_device = |(dir, name)| host.metadata(format!("{dir}/{name}")).is_ok();
    iproduct!(["/dev", "/sys/class/misc"], ["sev-guest", "tdx_guest"]).any(has_device)
        || has_cpu_flag(host, "tdx_guest")
}

fn has_cpu_flag(host: &Host, flag: &str) -> bool {
    field(&first_cpu(host), "flags").is_some_and(|flags| flags.split(' ').any(|it| it == flag))
}

/// The kernel makes `/proc/cpuinfo` a CPU at a time, and the first will do.
pub fn first_cpu(host: &Host) -> String {
    String::from_utf8_lossy(&host.start_of("/proc/cpuinfo", 8192).unwrap_or_default()).into()
}
