// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The doctor's result for one host: the routes, the findings in order, and the verdict.

use crate::checks::Context;
use crate::code::{Code, Finding};
use crate::ignore::Ignored;
use crate::needs;
use crate::routes::{Route, Routes, State};
use crate::suggestion::{self, Suggestion};
use crate::topology::Topology;
use rs_peermem_host::{Severity, Step};
use std::cmp::Reverse;

/// What the user asks of the host. By default, that some route works.
#[derive(Default)]
pub struct Demands {
    pub required: Vec<Route>,
    pub fail_on: Option<Severity>,
    pub ignored: Ignored,
    /// Findings from outside the table of needs, each of which fails the host.
    pub deviations: Vec<Finding>,
}

/// What decides the exit status.
pub enum Verdict {
    Sound,
    /// The finding with this index.
    Finding(usize),
    /// No finding explains why a route does not work, or the user ignores the one that does.
    Route(Route, String),
    /// Too little could be read.
    Unknown,
}

pub struct Diagnosis {
    pub verdict: Verdict,
    pub routes: Routes,
    /// Why a route that is wanted does not work, and then the rest by severity.
    pub findings: Vec<Finding>,
    pub not_checked: Vec<&'static str>,
    pub suggestion: Option<Suggestion>,
}

impl Diagnosis {
    pub fn of(topology: &Topology<'_>, demands: Demands) -> Self {
        let (routes, required) = (needs::routes(topology), &demands.required[..]);
        let mut found = needs::findings(&Context {
            topology,
            routes: &routes,
            required,
        });
        found
            .others
            .sort_by_key(|finding| Reverse(finding.severity));
        let is_kept = |finding: &Finding| !demands.ignored.covers(finding);
        let has_root_cause = found.causes.iter().any(is_kept);

        let mut findings = Vec::new();
        for mut finding in found.causes.into_iter().chain(found.others).filter(is_kept) {
            if topology.facts.system.container.is_some() && !finding.code.is_fixed_in_a_container()
            {
                finding.fix = vec![Step::note(
                    "This is a container. Run `rs-peermem doctor` on its host, for the fix there.",
                )];
            }
            merge(&mut findings, finding);
        }
        for finding in demands.deviations.into_iter().filter(is_kept) {
            merge(&mut findings, finding);
        }

        let first_at = |severity| {
            findings
                .iter()
                .position(|finding| finding.severity >= severity)
        };
        let is_unknown = routes.all().any(|status| status.state == State::Unknown)
            && routes.working().next().is_none();
        let verdict = match routes.first_lacking(required) {
            None => {
                let deviation = findings
                    .iter()
                    .position(|finding| finding.code == Code::DiffersFromBaseline);
                let cause = demands.fail_on.and_then(first_at).or(deviation);
                cause.map_or(Verdict::Sound, Verdict::Finding)
            }
            Some(_) if is_unknown && first_at(Severity::Error).is_none() => Verdict::Unknown,
            Some(_) if has_root_cause => Verdict::Finding(0),
            Some(status) => Verdict::Route(status.route, status.reason.clone()),
        };
        Self {
            verdict,
            findings,
            not_checked: needs::not_checked(topology),
            suggestion: suggestion::of(topology, &routes),
            routes,
        }
    }
}

/// Adds `new` to a like finding if there is one, so that each is given once with all its devices.
fn merge(findings: &mut Vec<Finding>, new: Finding) {
    fn unite<T: PartialEq>(known: &mut Vec<T>, new: Vec<T>) {
        for item in new {
            if !known.contains(&item) {
                known.push(item);
            }
        }
    }
    let is_like = |it: &&mut Finding| {
        (it.code, it.severity, &it.summary) == (new.code, new.severity, &new.summary)
    };
    match findings.iter_mut().find(is_like) {
        Some(known) => {
            unite(&mut known.devices, new.devices);
            unite(&mut known.evidence, new.evidence);
            unite(&mut known.fix, new.fix);
        }
        None => findings.push(new),
    }
}
