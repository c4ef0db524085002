// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of the groups of scenarios: what each needs in its guest, and where it runs.
//!
//! A group is a file in `tests/guest/src/scenarios`. It runs on a second testbed only where that
//! changes the code under it: the runtime, the kernel's C interfaces, the licence, the driver or
//! the IOMMU.

use crate::testbeds::*;
use Part::{Perftest, Tools, VerbsCopies};

/// What is built for a guest only if one of its groups needs it.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Perftest,
    /// What the package `rs-peermem` installs.
    Tools,
    /// Other builds of libibverbs than the system's.
    VerbsCopies,
}

pub struct Group {
    pub name: &'static str,
    pub needs: &'static [Part],
    pub testbeds: &'static [Testbed],
    /// For a group with no testbed, a cell of `make matrix` that runs it.
    pub cell: Option<&'static str>,
    /// Whether `make smoke` runs it, on those of [`SMOKE`] that are among its testbeds.
    pub is_smoke: bool,
}

pub const SMOKE: [Testbed; 2] = [OPEN, DMA_BUF];

#[rustfmt::skip]
pub static GROUPS: &[Group] = &[
    // The peer-memory backend
    smoke("loading", &[], &[OPEN, CRATE, OPEN_NO_IOMMU, CRATE_NO_IOMMU, PROPRIETARY, PROPRIETARY_NEWEST]),
    smoke("programs", &[Perftest], &[OPEN, CRATE, PROPRIETARY, PROPRIETARY_NEWEST, REAL_PASSTHROUGH]),
    smoke("data", &[], &[OPEN, CRATE, OPEN_NO_IOMMU, CRATE_NO_IOMMU, REAL_PASSTHROUGH]),
    smoke("lifetime", &[], &[OPEN, CRATE, PROPRIETARY_NEWEST, REAL_PASSTHROUGH]),
    smoke("pin_kinds", &[Perftest], &[OPEN, CRATE, REAL_PASSTHROUGH]),
    smoke("refusals", &[], &[OPEN, CRATE, PROPRIETARY_NEWEST, REAL_PASSTHROUGH]),
    smoke("reports", &[], &[OPEN, CRATE, PROPRIETARY_NEWEST]),
    group("control", &[Perftest], &[OPEN, CRATE, REAL_PASSTHROUGH]),
    group("frees", &[], &[PROPRIETARY, DRIVER_580, REAL_ROOT_PORTS]),
    group("wrong_addresses", &[], &[REAL_PASSTHROUGH]),
    group("leaked_tables", &[], &[REAL_PASSTHROUGH]),
    group("levels", &[Perftest], &[DRIVER_470, DRIVER_580, OFED_4_9]),
    group("tegra", &[], &[JETSON]),
    group("races", &[], &[OPEN_POISONED, CRATE_POISONED, DRIVER_470_POISONED, REAL_POISONED]),
    group("weaknesses", &[], &[OPEN_POISONED, CRATE_POISONED, REAL_POISONED]),
    group("demo", &[Perftest], &[REAL_ROOT_PORTS]),
    group("heap_watcher", &[], &[OPEN]),

    // The dma-buf backend
    smoke("exports", &[], &[DMA_BUF, DMA_BUF_CRATE, DMA_BUF_NEWEST, DMA_BUF_OLDEST, REAL_DMA_BUF_PASSTHROUGH]),
    smoke("export_refusals", &[], &[DMA_BUF, DMA_BUF_CRATE, DMA_BUF_OLDEST, REAL_DMA_BUF_PASSTHROUGH]),
    group("export_faults", &[], &[DMA_BUF, DMA_BUF_CRATE, DMA_BUF_OLDEST]),
    smoke("preload", &[Perftest, VerbsCopies], &[DMA_BUF, DMA_BUF_CRATE, REAL_DMA_BUF_PASSTHROUGH]),
    group("preload_reports", &[Perftest], &[DMA_BUF]),
    group("containers", &[Tools], &[DMA_BUF]),
    group("iommu_preload", &[Perftest], &[REAL_DMA_BUF_ROOT_PORTS, REAL_DMA_BUF_SWITCH]),
    group("dma_buf_demo", &[Perftest], &[REAL_DMA_BUF_ROOT_PORTS]),

    // Both backends
    smoke("mapping", &[], &[OPEN, CRATE, PROPRIETARY, PROPRIETARY_NEWEST, DMA_BUF, DMA_BUF_CRATE]),
    group("iommu", &[Perftest], &[REAL_ROOT_PORTS, REAL_SWITCH, REAL_DMA_BUF_ROOT_PORTS, REAL_DMA_BUF_SWITCH]),
    smoke("pieces", &[], &[OPEN, CRATE, PROPRIETARY, DMA_BUF, REAL_ROOT_PORTS, REAL_DMA_BUF_ROOT_PORTS]),
    group("page_sizes", &[], &[CRATE, REAL_PASSTHROUGH, REAL_ROOT_PORTS, REAL_DMA_BUF_ROOT_PORTS]),
    group("sharing", &[], &[CRATE, REAL_PASSTHROUGH, REAL_DMA_BUF_PASSTHROUGH]),
    group("failed_puts", &[], &[OPEN, CRATE, DMA_BUF, REAL_PASSTHROUGH, REAL_DMA_BUF_PASSTHROUGH]),
    group("limits", &[], &[OPEN, CRATE, DMA_BUF]),
    group("perftest_modes", &[Perftest], &[REAL_PASSTHROUGH, REAL_DMA_BUF_PASSTHROUGH]),
    group("modprobe", &[Tools], &[OPEN, OPEN_NO_IOMMU, DMA_BUF]),
    group("command", &[Perftest, Tools], &[OPEN, DMA_BUF]),
    group("status", &[Tools], &[OPEN, DMA_BUF]),
    group("fleet_routes", &[Tools], &[OPEN, DMA_BUF]),
    group("fleet", &[Tools], &[OPEN]),

    // `make stress` and `make bench`
    group("stress", &[], &[DEBUG]),
    group("lockdep", &[Perftest], &[DEBUG_CRATE]),
    group("dma_buf_stress", &[], &[DEBUG_DMA_BUF]),
    group("real_stress", &[], &[DEBUG_REAL]),
    group("bench", &[], &[BENCH]),

    // `make matrix`
    in_cell("direct", &[], "linux_5.10"),
    in_cell("system", &[Perftest], "an_admins_year"),
    in_cell("applications", &[], "program_ucx"),
    in_cell("podman", &[Perftest, Tools], "program_podman"),
    in_cell("slurm", &[Tools], "slurm_selftest"),
    in_cell("kubernetes", &[Perftest], "kubernetes_kubelet"),
];

/// These scenarios do not run over the real driver. They have the double falsify a result, or
/// survive a use after free that hangs the real driver.
pub const NEED_THE_DOUBLE: [&str; 5] = [
    "an_unmap_that_fails_is_recorded_and_ends_with_the_pin",
    "nvidia_peermem_ignores_a_free_before_the_mapping_is_recorded",
    "nvidia_peermem_unmaps_what_the_callback_has_freed",
    "tables_of_an_unknown_kind_are_refused",
    "the_byte_check_notices_addresses_that_are_off_by_a_page",
];

pub const fn group(
    name: &'static str,
    needs: &'static [Part],
    testbeds: &'static [Testbed],
) -> Group {
    Group {
        name,
        needs,
        testbeds,
        cell: None,
        is_smoke: false,
    }
}

const fn smoke(name: &'static str, needs: &'static [Part], testbeds: &'static [Testbed]) -> Group {
    Group {
        is_smoke: true,
        ..group(name, needs, testbeds)
    }
}

const fn in_cell(name: &'static str, needs: &'static [Part], cell: &'static str) -> Group {
    Group {
        cell: Some(cell),
        ..group(name, needs, &[])
    }
}

/// Each testbed that some group runs on, once.
pub fn testbeds() -> Vec<Testbed> {
    let mut all = Vec::new();
    for testbed in GROUPS.iter().flat_map(|group| group.testbeds) {
        if !all.contains(testbed) {
            all.push(*testbed);
        }
    }
    all
}
