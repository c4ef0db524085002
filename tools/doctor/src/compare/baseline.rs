// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `doctor --baseline`: how a host differs from a snapshot of a good one.

use super::fact::{DeviceName, Fact};
use super::profile::{Difference, Profile};
use crate::code::{Code, Finding};
use crate::ignore::Ignore;
use anyhow::{ensure, Result};
use rs_peermem_host::facts::Facts;

/// One finding for each difference.
pub fn deviations(facts: &Facts, baseline: &Facts, ignore: &Ignore) -> Result<Vec<Finding>> {
    ensure!(
        facts.lists_its_devices(),
        "--baseline cannot be checked, since the host's devices cannot be listed"
    );
    let standard = Profile::of(baseline, None, ignore).as_standard();
    let differences = Profile::of(facts, Some(baseline), ignore).differences(&standard, ignore);
    let finding = |Difference { fact, value, usual }| {
        let mut finding = Code::DiffersFromBaseline
            .error("this host is not like its baseline")
            .because(format!("{fact}: {value}, and in the baseline {usual}"))
            .note(
                "Undo the change. If it is intended, take a new baseline with \
                 `rs-peermem snapshot`.",
            );
        // As in the other findings, a GPU goes by its address.
        finding.devices.extend(match fact {
            Fact::Device(DeviceName::Nic(name), _) => Some(name),
            Fact::Device(gpu, _) => standard
                .layout
                .iter()
                .find_map(|(address, name)| (*name == gpu).then(|| address.clone())),
            _ => None,
        });
        finding
    };
    Ok(differences.into_iter().map(finding).collect())
}
