// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The peer-memory backend on kernels on which CI does not try it.

use crate::doubles::Programs;
use crate::host::{Host, Spec};
use crate::machine::USUAL;
use crate::suite::STOCK;
use crate::task::step;
use anyhow::{Context, Result};

pub fn linux_5_10(programs: &Programs) -> Result<()> {
    kernel(
        &Spec {
            series: "5.10",
            ..STOCK
        },
        programs,
    )
}

pub fn linux_6_1(programs: &Programs) -> Result<()> {
    kernel(
        &Spec {
            series: "6.1",
            ..STOCK
        },
        programs,
    )
}

pub fn linux_6_12_rt(programs: &Programs) -> Result<()> {
    kernel(
        &Spec {
            series: "6.12-rt",
            ..STOCK
        },
        programs,
    )
}

fn kernel(spec: &'static Spec, programs: &Programs) -> Result<()> {
    let host = Host::set_up(spec)?;
    USUAL.build(&host)?;
    boot(
        &host,
        programs,
        if host.kernel.rxe.is_some() {
            &["direct", "programs"]
        } else {
            &["direct"]
        },
    )
}

/// With the module that is in the host's checkout.
pub fn boot(host: &Host, programs: &Programs, groups: &[&str]) -> Result<()> {
    let mut scenarios = programs.scenarios()?;
    scenarios.retain(|(group, _)| groups.contains(&&**group));
    let boot = USUAL.boot(
        host,
        programs,
        scenarios.into_iter().map(|(_, name)| name).collect(),
    )?;
    let outcomes = step(&format!("  Booting {}", host.kernel.release), || {
        Ok(boot.run())
    })?;
    outcomes
        .into_iter()
        .try_for_each(|(name, outcome)| outcome.context(name).map(drop))
}
