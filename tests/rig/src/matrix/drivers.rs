// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The real headers of each branch of NVIDIA's driver that Debian 11, 12 and 13 ship.

use super::{platforms, Cell};
use crate::build_checks::expect_refusal;
use crate::doubles::Programs;
use crate::host::{Driver, Host, Spec};
use crate::machine::USUAL;
use crate::provision::NvidiaSource;
use crate::suite::STOCK;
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
            move |programs| try_branch(branch, package, &Spec { driver, ..STOCK }, programs),
        )
    };
    BRANCHES.map(cell).into()
}

fn try_branch(branch: u32, package: &str, spec: &Spec, programs: &Programs) -> Result<String> {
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
            &Host::with_driver(spec, double)?,
            &[&given],
            &["is too old", "or 470"],
        )?;
        return Ok(format!("Refused by `make` | The source of {version}"));
    }
    let host = Host::with_driver(spec, source)?;
    USUAL.build(&host)?;
    platforms::boot(&host, programs, "direct")?;
    Ok(format!("Ran, over the double | The headers of {version}"))
}
