// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kinds of simulated host.

use crate::arch::Arch;
use crate::provision::NvidiaSource;
use crate::variant::Variant;
use anyhow::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Open,
    Proprietary,
}

impl Driver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Proprietary => "proprietary",
        }
    }

    /// Debian's name for the driver's source directory and its module's file.
    pub fn package(self) -> &'static str {
        match self {
            Self::Open => "nvidia-current-open",
            Self::Proprietary => "nvidia-current",
        }
    }
}

/// A kind of host, and what a plain `make` should choose there.
#[derive(Clone, Copy, PartialEq)]
pub struct Spec {
    pub series: &'static str,
    /// A kernel built with lockdep and other checkers, in place of the stock one.
    pub debug: bool,
    pub driver: Driver,
    /// NVIDIA's own nv-p2p code, in place of the double.
    pub real_driver: bool,
    pub variant: Variant,
    pub runtime: &'static str,
}

impl Spec {
    pub const fn with(self, variant: Variant) -> Self {
        Self { variant, ..self }
    }

    pub const fn debugging(self) -> Self {
        Self {
            debug: true,
            ..self
        }
    }

    /// A kernel built by gcc cannot have both KASAN and the kernel crate.
    pub fn has_kasan(&self) -> bool {
        self.debug && self.runtime == "freestanding"
    }

    pub fn arch(&self) -> Arch {
        match self.series.contains("arm64") {
            true => Arch::Arm64,
            false => Arch::X86_64,
        }
    }

    /// The name of the GPU driver's file.
    pub fn gpu_module(&self) -> &'static str {
        match self.variant {
            Variant::Tegra => "nvidia-p2p",
            _ => self.driver.package(),
        }
    }

    pub fn nvidia_source(&self) -> Result<NvidiaSource> {
        self.variant.nvidia_source(&NvidiaSource::fetch()?)
    }

    pub fn backend(&self) -> &'static str {
        match self.variant {
            Variant::NoOfed => "dma-buf",
            _ => "peer-memory",
        }
    }

    pub fn name(&self) -> String {
        let mut parts = vec![self.series];
        parts.extend(self.debug.then_some("debug"));
        parts.push(self.driver.name());
        parts.extend(self.real_driver.then_some("real-driver"));
        parts.extend((self.variant != Variant::Debian).then(|| self.variant.name()));
        parts.join("-")
    }
}

pub const STOCK: Spec = Spec {
    series: "6.12",
    debug: false,
    driver: Driver::Open,
    real_driver: false,
    variant: Variant::Debian,
    runtime: "freestanding",
};

pub const NEWEST: Spec = Spec {
    series: "7.3",
    runtime: "kernel-crate",
    ..STOCK
};

pub const STOCK_WITHOUT_OFED: Spec = STOCK.with(Variant::NoOfed);

pub const REAL: Spec = Spec {
    real_driver: true,
    ..STOCK
};

pub const REAL_WITHOUT_OFED: Spec = REAL.with(Variant::NoOfed);
