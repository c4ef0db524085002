// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The paths that the NIC's traffic can take to the GPU, in a guest whose IOMMU translates.

use crate::harness::setting;
use crate::sim::{self, BUS};

/// In the ACS control register: source validation, redirection of requests and of completions, and
/// upstream forwarding. Linux sets these when there is an IOMMU.
const ACS_ISOLATION: u16 = 0x1d;
const ACS_SOURCE_VALIDATION: u16 = 0x1;

/// Runs `check` for each path of this guest, and tells it whether the traffic reaches the IOMMU.
pub fn for_each_path(mut check: impl FnMut(bool)) {
    if setting("PCIE") == "switch" {
        sim::set(BUS, "acs_control", ACS_SOURCE_VALIDATION);
        check(false);
    }
    send_traffic_to_the_iommu();
    check(true);
}

pub fn send_traffic_to_the_iommu() {
    sim::set(BUS, "acs_control", ACS_ISOLATION);
}

/// How much GPU memory is mapped in the IOMMU.
pub fn iommu_bytes() -> u64 {
    sim::count(BUS, "iommu_bytes")
}
