// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make test`, `make smoke` and `make stress`: which checks each has, and their order.

use crate::groups::{self, SMOKE};
use crate::scenarios::{self, Scenario};
use crate::testbeds::{Testbed, BENCH};
use crate::vm::Outcome;
use crate::{build_checks, install_checks, preload_checks, provision, shell_checks};
use anyhow::{anyhow, Context, Result};
use check::{cores, Check, Filter, Runner};
use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

const LINTERS: &str = "flake8 openssl rust-clippy rustfmt shellcheck";

pub fn test(runner: &mut Runner) {
    runner.run("lint", 1, |_| {
        provision::install(LINTERS).map(|()| Vec::new())
    });
    check::run_all(runner);
    runner.run("rig", cores(), |filter| {
        let mut testbeds = groups::testbeds();
        testbeds.retain(|testbed| !testbed.host.debug && *testbed != BENCH);
        let others = [
            build_checks::on(&testbeds),
            install_checks::all(),
            preload_checks::all(),
            shell_checks::all(),
        ];
        let others = others.into_iter().flatten().collect();
        Ok(in_order(boots(&testbeds, filter, |_| true)?, others))
    });
}

pub fn smoke(runner: &mut Runner) {
    runner.run("rig", cores(), |filter| {
        let boots = boots(&SMOKE, filter, |scenario| scenario.group.is_smoke)?;
        Ok(in_order(boots, Vec::new()))
    });
}

/// Its races are real ones only if each of a guest's two CPUs has a core.
pub fn stress(runner: &mut Runner) {
    runner.run("rig", (cores() / 2).max(1), |filter| {
        let mut testbeds = groups::testbeds();
        testbeds.retain(|testbed| testbed.host.debug);
        let boots = boots(&testbeds, filter, |_| true)?;
        Ok(in_order(boots, build_checks::on(&testbeds)))
    });
}

/// A boot's first check starts its guest, and the rest only fetch their results. So the first ones
/// lead, the largest boot foremost, and the rest come last, where they hold up no other work.
fn in_order(mut boots: Vec<Vec<Check>>, others: Vec<Check>) -> Vec<Check> {
    boots.sort_by_key(|checks| Reverse(checks.len()));
    let mut boots: Vec<_> = boots.into_iter().map(Vec::into_iter).collect();
    let firsts: Vec<_> = boots.iter_mut().filter_map(Iterator::next).collect();
    let rest = boots.into_iter().flatten();
    firsts.into_iter().chain(others).chain(rest).collect()
}

/// For each testbed, the checks of the scenarios that are both selected and `wanted`.
fn boots(
    testbeds: &[Testbed],
    filter: &Filter,
    wanted: fn(&Scenario) -> bool,
) -> Result<Vec<Vec<Check>>> {
    if !testbeds.iter().any(|it| filter.may_select_in(&it.name())) {
        return Ok(Vec::new());
    }
    let all = scenarios::all()?;
    let checks = |testbed: &Testbed| {
        let name = |scenario: &Scenario| format!("{}/{}", testbed.name(), scenario.name);
        let mut scenarios = all.clone();
        scenarios.retain(|it| it.runs_on(testbed) && wanted(it) && filter.selects(&name(it)));
        let boot = Arc::new(SharedBoot {
            testbed: *testbed,
            scenarios,
            outcomes: OnceLock::new(),
        });
        let check = |scenario: &Scenario| {
            let (boot, own_name) = (boot.clone(), scenario.name.clone());
            Check::new(name(scenario), move || boot.result_of(&own_name))
        };
        boot.scenarios.iter().map(check).collect()
    };
    Ok(testbeds.iter().map(checks).collect())
}

/// One guest, which runs when the first of its results is asked for.
struct SharedBoot {
    testbed: Testbed,
    scenarios: Vec<Scenario>,
    outcomes: OnceLock<Result<Vec<Outcome>>>,
}

impl SharedBoot {
    fn result_of(&self, name: &str) -> Result<()> {
        let Testbed { host, machine } = &self.testbed;
        let outcomes = self
            .outcomes
            .get_or_init(|| machine.outcomes(&machine.build(host)?, &self.scenarios));
        let first = &self.scenarios[0].name;
        let outcomes = outcomes.as_ref().map_err(|error| match name == first {
            true => anyhow!("{error:#}"),
            false => anyhow!("the guest did not boot; see {first}"),
        })?;

        let outcome = outcomes.iter().find(|(other, _)| other == name);
        let (_, result) = outcome.context("the guest gave no result")?;
        let figures = result.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        if host.debug && !figures.is_empty() {
            println!("{}", figures.trim_end());
        }
        Ok(())
    }
}
