// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `doctor --baseline`: how a host differs from a snapshot of a good one.

use super::fact::{DeviceName, Fact};
use super::profile::{Difference, Profile};
use crate::code::{Code, Finding};
use crate::ignore::Ignored;
use rs_peermem_host::facts::Facts;

/// One finding for each difference, but for the findings that are `ignored`.
pub fn deviations(facts: &Facts, baseline: &Facts, ignored: &Ignored) -> Vec<Finding> {
    let standard = Profile::of(baseline).as_standard();
    let mut differences = Profile::of(facts).differences(&standard);
    differences.retain(
        |difference| !matches!(difference.fact, Fact::Finding(code) if ignored.has_code(code)),
    );
    let finding = |Difference { fact, value, usual }| {
        let mut finding = Finding::error(
            Code::DiffersFromBaseline,
            "this host is not like its baseline",
        )
        .because(format!("{fact}: {value}, and in the baseline {usual}"))
        .note(
            "Undo the change. If it is intended, take a new baseline with `rs-peermem snapshot`.",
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
    differences.into_iter().map(finding).collect()
}
