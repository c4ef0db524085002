// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The doctor's result for one host: the routes, the findings in order, and the verdict.

use crate::checks::Context;
use crate::code::Finding;
use crate::ignore::Ignored;
use crate::needs;
use crate::routes::{Route, Routes, State};
use crate::suggestion::{self, Suggestion};
use crate::topology::Topology;
use itertools::Itertools;
use rs_peermem_host::{Severity, Step};
use std::cmp::Reverse;

/// What the user asks of the host. By default, that some route works.
#[derive(Default)]
pub struct Demands {
    pub required: Vec<Route>,
    pub fail_on: Option<Severity>,
    pub ignored: Ignored,
    /// Findings of `--baseline` and `--expect`, which have left out the ignored devices themselves.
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

impl Verdict {
    /// `None` if that cannot be told.
    pub fn is_well(&self) -> Option<bool> {
        match self {
            Self::Sound => Some(true),
            Self::Finding(_) | Self::Route(..) => Some(false),
            Self::Unknown => None,
        }
    }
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
        let required = &demands.required[..];
        let routes = needs::routes(topology, required);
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

        let mut findings: Vec<Finding> = found.causes.into_iter().chain(found.others).collect();
        for finding in &mut findings {
            if topology.facts.system.container.is_some() && !finding.code.is_fixed_in_a_container()
            {
                finding.fix = vec![Step::note(
                    "This is a container. Run `rs-peermem doctor` on its host, for the fix there.",
                )];
            }
        }
        findings.retain(is_kept);
        let deviations = demands
            .deviations
            .into_iter()
            .filter(|finding| !demands.ignored.codes.contains(&finding.code));
        let findings = merged(findings.into_iter().chain(deviations));

        let first_at = |severity| findings.iter().position(|it| it.severity >= severity);
        let is_unknown = routes.all().any(|status| status.state == State::Unknown)
            && routes.working().next().is_none();
        let verdict = match routes.first_lacking(required) {
            None => {
                let is_fatal = |finding: &Finding| {
                    finding.severity == Severity::Error && finding.code.fails_the_host()
                };
                let cause = demands
                    .fail_on
                    .and_then(first_at)
                    .or(findings.iter().position(is_fatal));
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

/// Joins like findings, so that each is given once with all its devices.
fn merged(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut all: Vec<Finding> = Vec::new();
    for new in findings {
        let is_like = |known: &&mut Finding| {
            (known.code, known.severity, &known.summary) == (new.code, new.severity, &new.summary)
        };
        match all.iter_mut().find(is_like) {
            Some(known) => {
                known.devices.extend(new.devices);
                known.evidence.extend(new.evidence);
                known.fix.extend(new.fix);
            }
            None => all.push(new),
        }
    }
    for finding in &mut all {
        finding.devices = finding.devices.drain(..).unique().collect();
        finding.evidence = finding.evidence.drain(..).unique().collect();
        finding.fix = finding.fix.drain(..).unique().collect();
    }
    all
}
