// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The pairs of a host and a machine that `make test`, `stress` and `bench` boot.

use crate::machine::{self, Machine, USUAL};
use crate::spec::{Driver, Spec, NEWEST, REAL, REAL_WITHOUT_OFED, STOCK, STOCK_WITHOUT_OFED};
use crate::variant::Variant;

#[derive(Clone, Copy, PartialEq)]
pub struct Testbed {
    pub host: Spec,
    pub machine: Machine,
}

impl Testbed {
    pub fn name(&self) -> String {
        self.machine.name_on(&self.host)
    }

    const fn usual(host: Spec) -> Self {
        Self::new(host, USUAL)
    }

    const fn new(host: Spec, machine: Machine) -> Self {
        Self { host, machine }
    }
}

const NEWEST_WITHOUT_OFED: Spec = NEWEST.with(Variant::NoOfed);
const CLOSED: Spec = Spec {
    driver: Driver::Proprietary,
    ..STOCK
};

// The peer-memory backend over the double. Linux 6.12 has the freestanding runtime.
pub const OPEN: Testbed = Testbed::usual(STOCK);
pub const OPEN_POISONED: Testbed = Testbed::new(STOCK, machine::POISONED);
pub const OPEN_NO_IOMMU: Testbed = Testbed::new(STOCK, machine::OWN_NAME);
pub const CRATE: Testbed = Testbed::usual(NEWEST);
pub const CRATE_POISONED: Testbed = Testbed::new(NEWEST, machine::POISONED);
pub const CRATE_NO_IOMMU: Testbed = Testbed::new(NEWEST, machine::OWN_NAME);
/// The same code as on [`OPEN`], but the kernel refuses it any GPL-only symbol.
pub const PROPRIETARY: Testbed = Testbed::usual(CLOSED);
/// Also the freestanding runtime's C on the newest kernel.
pub const PROPRIETARY_NEWEST: Testbed = Testbed::usual(Spec {
    series: NEWEST.series,
    ..CLOSED
});
pub const DRIVER_470: Testbed = Testbed::usual(CLOSED.with(Variant::Driver470));
pub const DRIVER_470_POISONED: Testbed = Testbed::new(DRIVER_470.host, machine::POISONED);
pub const DRIVER_580: Testbed = Testbed::usual(STOCK.with(Variant::Driver580));
pub const OFED_4_9: Testbed = Testbed::usual(STOCK.with(Variant::Ofed49));
pub const JETSON: Testbed = Testbed::usual(STOCK.with(Variant::Tegra));

// The dma-buf backend over the double
pub const DMA_BUF: Testbed = Testbed::usual(STOCK_WITHOUT_OFED);
pub const DMA_BUF_CRATE: Testbed = Testbed::usual(NEWEST_WITHOUT_OFED);
pub const DMA_BUF_NEWEST: Testbed = Testbed::new(NEWEST_WITHOUT_OFED, machine::FREESTANDING);
pub const DMA_BUF_OLDEST: Testbed = Testbed::usual(Spec {
    series: "6.1",
    ..STOCK_WITHOUT_OFED
});

// NVIDIA's real nv-p2p code
pub const REAL_PASSTHROUGH: Testbed = Testbed::new(REAL, machine::PASSTHROUGH);
pub const REAL_POISONED: Testbed = Testbed::new(REAL, machine::POISONED_PASSTHROUGH);
pub const REAL_ROOT_PORTS: Testbed = Testbed::new(REAL, machine::ROOT_PORTS);
pub const REAL_SWITCH: Testbed = Testbed::new(REAL, machine::SWITCH);
pub const REAL_DMA_BUF_PASSTHROUGH: Testbed = Testbed::new(REAL_WITHOUT_OFED, machine::PASSTHROUGH);
pub const REAL_DMA_BUF_ROOT_PORTS: Testbed = Testbed::new(REAL_WITHOUT_OFED, machine::ROOT_PORTS);
pub const REAL_DMA_BUF_SWITCH: Testbed = Testbed::new(REAL_WITHOUT_OFED, machine::SWITCH);

// `make stress`
pub const DEBUG: Testbed = Testbed::usual(STOCK.debugging());
pub const DEBUG_CRATE: Testbed = Testbed::usual(NEWEST.debugging());
pub const DEBUG_DMA_BUF: Testbed = Testbed::usual(STOCK_WITHOUT_OFED.debugging());
pub const DEBUG_REAL: Testbed = Testbed::usual(REAL.debugging());

pub const BENCH: Testbed = Testbed::new(REAL, machine::COUNTING);
