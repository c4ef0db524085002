// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the node or the NIC that the failures have in common.

use crate::memory::Registration;
use crate::report::{Run, Test};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What one node has to report.
#[derive(Deserialize, Serialize)]
pub struct Results {
    pub alone: Run,
    /// By the partner's index.
    pub with: Vec<(usize, Run)>,
    /// The partners that it did not meet, which shows nothing of either.
    pub missed: Vec<usize>,
}

/// A node, and one of its NICs or else all of it.
pub type Part<'a> = (usize, Option<&'a str>);

/// Something that went wrong, and the parts that were in it.
pub struct Failure<'a> {
    pub own: Part<'a>,
    /// `None` within one node.
    pub peer: Option<Part<'a>>,
    pub reason: String,
}

impl Failure<'_> {
    fn involves(&self, (node, nic): Part<'_>) -> bool {
        let mut parts = self.peer.iter().chain([&self.own]);
        parts.any(|part| part.0 == node && (nic.is_none() || part.1 == nic))
    }
}

#[derive(Default)]
pub struct Verdict<'a> {
    pub suspects: BTreeMap<Part<'a>, String>,
    /// The failures that no suspect accounts for.
    pub unexplained: Vec<Failure<'a>>,
}

impl<'a> Verdict<'a> {
    pub fn of(nodes: usize, all: &'a BTreeMap<usize, Results>) -> Self {
        let mut verdict = Self::default();
        for node in (0..nodes).filter(|node| !all.contains_key(node)) {
            verdict.suspects.insert(
                (node, None),
                "it did not report: it is dead, hung or unreachable".into(),
            );
        }
        for (node, results) in all {
            for failure in failures(*node, None, &results.alone) {
                verdict
                    .suspects
                    .entry(failure.own)
                    .or_insert(format!("it fails by itself: {}", failure.reason));
            }
            let with_partners = results.with.iter().filter(|(partner, _)| *partner < nodes);
            verdict.unexplained.extend(
                with_partners.flat_map(|(partner, run)| failures(*node, Some(*partner), run)),
            );
        }
        verdict.drop_explained();

        // A part is suspect if it passed with nobody, and failed with a part that did pass.
        let sound = sound_parts(all);
        for failure in &verdict.unexplained {
            if !sound.contains(&failure.own)
                && failure.peer.is_some_and(|peer| sound.contains(&peer))
            {
                let reason = format!("it fails with every partner: {}", failure.reason);
                verdict.suspects.entry(failure.own).or_insert(reason);
            }
        }
        verdict.widen_to_nodes(&sound);
        verdict.drop_explained();
        verdict
    }

    fn drop_explained(&mut self) {
        let suspects = &self.suspects;
        self.unexplained
            .retain(|failure| !suspects.keys().any(|part| failure.involves(*part)));
    }

    /// Names a node in place of its NICs, if none of them has passed with a partner.
    fn widen_to_nodes(&mut self, sound: &BTreeSet<Part<'_>>) {
        for ((node, nic), reason) in std::mem::take(&mut self.suspects) {
            let nic = nic.filter(|_| sound.contains(&(node, None)));
            self.suspects.entry((node, nic)).or_insert(reason);
        }
    }
}

fn failures(node: usize, partner: Option<usize>, run: &Run) -> Vec<Failure<'_>> {
    let failed = run.tests.iter().filter(|test| test.outcome.has_failed());
    let mut failures: Vec<Failure<'_>> = failed
        .map(|test| Failure {
            own: (node, Some(&test.end.nic)),
            peer: partner.map(|partner| (partner, test.peer.as_ref().map(|end| &*end.nic))),
            reason: format!("{} {}", test.route.name(), test.result()),
        })
        .collect();
    let is_idle = partner.is_some()
        && failures.is_empty()
        && !run.has_moved_gpu_data()
        && run.obstacle().is_none();
    let why_idle = || {
        let last = run
            .tests
            .iter()
            .find(|test| test.route != Registration::Host);
        format!(
            "no test of GPU memory could be tried ({})",
            last.map_or("none began".into(), Test::result)
        )
    };
    let timed_out = run.timed_out.then(|| "the time limit ran out".into());
    let reason = run
        .error
        .clone()
        .or(timed_out)
        .or(run.unmet.first().cloned())
        .or(is_idle.then(why_idle));
    failures.extend(reason.map(|reason| Failure {
        own: (node, None),
        peer: partner.map(|partner| (partner, None)),
        reason,
    }));
    failures
}

/// The NICs that moved GPU data with some partner, with no failure, and their nodes.
fn sound_parts(all: &BTreeMap<usize, Results>) -> BTreeSet<Part<'_>> {
    let mut sound = BTreeSet::new();
    for (node, results) in all {
        for (_, run) in &results.with {
            let tests = &run.tests;
            let has_failed = |nic: &str| {
                tests
                    .iter()
                    .any(|it| it.end.nic == nic && it.outcome.has_failed())
            };
            let passed = tests.iter().filter(|test| run.counts(test));
            for test in passed.filter(|test| !has_failed(&test.end.nic)) {
                sound.extend([(*node, Some(&*test.end.nic)), (*node, None)]);
            }
        }
    }
    sound
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::{Figures, Outcome};
    use crate::report::End;

    /// Four nodes with NICs `a` and `b`, all of which meet. `fails` takes two nodes and a NIC.
    fn fleet(fails: impl Fn(usize, usize, &str) -> bool) -> BTreeMap<usize, Results> {
        let test = |node, partner, nic: &str| {
            let end = End {
                gpu: 0,
                gpu_name: String::new(),
                gpu_pci: String::new(),
                nic: nic.into(),
                port: 1,
                link_layer: String::new(),
                gpu_lacks_gpudirect: false,
            };
            let mut test = Test::new(end.clone(), Some(end), Registration::Cuda);
            if !fails(node, partner, nic) && !fails(partner, node, nic) {
                test.outcome = Outcome::Passed(Figures::default());
            }
            test
        };
        let run = |node, partner| Run {
            tests: vec![test(node, partner, "a"), test(node, partner, "b")],
            ..Run::default()
        };
        let results = |node| Results {
            alone: Run::default(),
            missed: Vec::new(),
            with: (0..4)
                .filter(|other| *other != node)
                .map(|other| (other, run(node, other)))
                .collect(),
        };
        (0..4).map(|node| (node, results(node))).collect()
    }

    fn judge(all: &BTreeMap<usize, Results>) -> (Vec<Part<'_>>, usize) {
        let verdict = Verdict::of(4, all);
        (
            verdict.suspects.into_keys().collect(),
            verdict.unexplained.len(),
        )
    }

    #[test]
    fn the_part_that_fails_with_every_partner_is_named() {
        assert_eq!(judge(&fleet(|_, _, _| false)), (vec![], 0));
        assert_eq!(judge(&fleet(|node, _, _| node == 2)), (vec![(2, None)], 0));
        let two_nics = fleet(|node, _, nic| [(1, "a"), (3, "b")].contains(&(node, nic)));
        assert_eq!(judge(&two_nics), (vec![(1, Some("a")), (3, Some("b"))], 0));

        let mut one_absent = fleet(|node, _, _| node < 2);
        one_absent.remove(&0);
        assert_eq!(judge(&one_absent), (vec![(0, None), (1, None)], 0));
    }

    #[test]
    fn no_part_is_named_for_one_bad_pair_or_a_whole_bad_rail() {
        assert_eq!(
            judge(&fleet(|one, other, nic| (one, other, nic) == (0, 1, "a"))),
            (vec![], 2)
        );
        assert_eq!(judge(&fleet(|_, _, nic| nic == "a")), (vec![], 12));
    }
}
