// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The real headers of each branch of NVIDIA's driver that Debian 11, 12 and 13 ship, and the
//! real nv-p2p code where `make test` does not run it.

use super::{platforms, Cell};
use crate::build_checks::expect_refusal;
use crate::host::Scratch;
use crate::provision::NvidiaSource;
use crate::spec::{Driver, Spec, REAL, STOCK};
use crate::testbeds::BENCH;
use crate::variant::Variant;
use crate::{groups, scenarios};
use anyhow::{ensure, Result};

const OLDEST_SUPPORTED: u32 = 470;

const BRANCHES: [(u32, &str); 10] = [
    (390, "nvidia-legacy-390xx-kernel-dkms/bullseye"),
    (418, "nvidia-tesla-418-kernel-dkms/bullseye"),
    (450, "nvidia-tesla-450-kernel-dkms/bullseye"),
    (460, "nvidia-tesla-460-kernel-dkms/bullseye"),
    (470, "nvidia-tesla-470-kernel-dkms/bookworm"),
    (525, "nvidia-tesla-kernel-dkms/bookworm"),
    (535, "nvidia-tesla-535-kernel-dkms/trixie"),
    (535, "nvidia-open-kernel-dkms/bookworm"),
    (550, "nvidia-kernel-dkms/trixie"),
    (550, "nvidia-open-kernel-dkms/trixie"),
];

/// Each is a cell's name, a package, and a kernel. No `nv-dma.c` of Debian's compiles on 7.3.
const REAL_CODE: [(&str, &str, &str); 2] = [
    (
        "real-driver_535",
        "nvidia-open-kernel-dkms/bookworm",
        "6.12",
    ),
    (
        "real-driver_linux_6.1",
        "nvidia-open-kernel-dkms/trixie",
        "6.1",
    ),
];

pub fn cells() -> Vec<Cell> {
    let cell = |(branch, package): (u32, &'static str)| {
        let driver = if package.contains("open") {
            Driver::Open
        } else {
            Driver::Proprietary
        };
        let flavour = driver.name();
        Cell::new(
            &format!("driver_{branch}_{flavour}"),
            &format!("NVIDIA's {flavour} driver {branch}"),
            move || try_branch(branch, package, &Spec { driver, ..STOCK }),
        )
    };
    let mut cells = Vec::from(BRANCHES.map(cell));
    cells.extend(REAL_CODE.map(|(name, package, series)| {
        let title = format!("NVIDIA's real nv-p2p code on Linux {series}");
        Cell::new(name, &title, move || run_real_code(package, series))
    }));
    cells
}

/// Runs what `make test` runs on the `real-driver` hosts, or without a NIC what can be.
fn run_real_code(package: &str, series: &'static str) -> Result<String> {
    let source = NvidiaSource::of(package)?;
    let mut result = String::new();
    for variant in [Variant::Debian, Variant::NoOfed] {
        let spec = Spec {
            series,
            variant,
            ..REAL
        };
        let host = Scratch::with_driver(&spec, source.clone())?;
        host.make(&[])?;
        let ran = if host.kernel.rxe.is_some() {
            for testbed in groups::testbeds() {
                if testbed.host == REAL.with(variant) && testbed != BENCH {
                    testbed.machine.run(&host, &scenarios::on(&testbed)?)?;
                }
            }
            "perftest, races"
        } else {
            let groups = match variant {
                Variant::NoOfed => "export_refusals failed_puts",
                _ => "direct failed_puts",
            };
            platforms::boot(&host, groups)?;
            "a translating IOMMU"
        };
        result = format!(
            "Ran peer memory, dma-buf, {ran} | Driver {}",
            source.version
        );
    }
    Ok(result)
}

fn try_branch(branch: u32, package: &str, spec: &Spec) -> Result<String> {
    let source = NvidiaSource::of(package)?;
    let version = source.version.clone();
    ensure!(
        version.starts_with(&format!("{branch}.")),
        "{package} is now {version}"
    );
    if branch < OLDEST_SUPPORTED {
        // The double needs a newer header, but takes this version.
        let double = NvidiaSource {
            dir: NvidiaSource::fetch()?.dir,
            ..source.clone()
        };
        let given = format!("NVIDIA_SRC={}", source.dir.display());
        expect_refusal(
            &Scratch::with_driver(spec, double)?,
            &[&given],
            &["is too old", "or 470"],
        )?;
        return Ok(format!("Refused by `make` | The source of {version}"));
    }
    let host = Scratch::with_driver(spec, source)?;
    host.make(&[])?;
    platforms::boot(&host, "direct")?;
    Ok(format!("Ran, over the double | The headers of {version}"))
}
