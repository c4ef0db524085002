// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asks the guest's program for its scenarios, and joins them with the table of groups.

use crate::arch::Arch;
use crate::groups::{Group, GROUPS, NEED_THE_DOUBLE};
use crate::programs;
use crate::spec::Spec;
use crate::testbeds::Testbed;
use anyhow::{bail, ensure, Context, Result};
use check::command::run;
use xshell::{cmd, Shell};

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    pub group: &'static Group,
}

impl Scenario {
    fn suits(&self, host: &Spec) -> bool {
        !host.real_driver || !NEED_THE_DOUBLE.contains(&&*self.name)
    }

    pub fn runs_on(&self, testbed: &Testbed) -> bool {
        self.group.testbeds.contains(testbed) && self.suits(&testbed.host)
    }
}

/// In the table's order. It is an error if any of them runs nowhere.
pub fn all() -> Result<Vec<Scenario>> {
    let (sh, guest) = (Shell::new()?, programs::guest(Arch::X86_64)?);
    sh.set_var("LD_LIBRARY_PATH", programs::libcuda_dir(Arch::X86_64)?);
    join(&run(cmd!(sh, "{guest} list"))?, GROUPS)
}

pub fn on(testbed: &Testbed) -> Result<Vec<Scenario>> {
    Ok(Vec::from_iter(
        all()?.into_iter().filter(|it| it.runs_on(testbed)),
    ))
}

/// `names` has spaces between its words, and each is the name of a group or of a scenario.
pub fn named(names: &str) -> Result<Vec<Scenario>> {
    let (all, mut found) = (all()?, Vec::new());
    for name in names.split_whitespace() {
        let before = found.len();
        let is_meant = |it: &&Scenario| it.name == name || it.group.name == name;
        found.extend(all.iter().filter(is_meant).cloned());
        ensure!(found.len() > before, "no group or scenario is named {name}");
    }
    Ok(found)
}

/// `listing` has a line for each group: its name, and then those of its scenarios.
fn join(listing: &str, table: &'static [Group]) -> Result<Vec<Scenario>> {
    let listed: Vec<_> = listing
        .lines()
        .filter_map(|it| it.split_once(' '))
        .collect();
    for (name, _) in &listed {
        ensure!(
            table.iter().any(|group| group.name == *name),
            "no machine runs the group {name}; add it to tests/rig/src/groups.rs"
        );
    }

    let mut scenarios: Vec<Scenario> = Vec::new();
    for group in table {
        let found = listed.iter().find(|(name, _)| *name == group.name);
        let (_, names) = found.with_context(|| format!("the guest has no group {}", group.name))?;
        for name in names.split_whitespace() {
            if scenarios.iter().any(|other| other.name == name) {
                bail!("two scenarios are named {name}");
            }
            let scenario = Scenario {
                name: name.into(),
                group,
            };
            ensure!(
                group.cell.is_some() || group.testbeds.iter().any(|it| scenario.runs_on(it)),
                "no machine runs the scenario {name} of the group {}",
                group.name
            );
            scenarios.push(scenario);
        }
    }
    Ok(scenarios)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::groups::group;
    use crate::testbeds::{OPEN, REAL_PASSTHROUGH};

    static TABLE: [Group; 3] = [
        group("usual", &[], &[OPEN]),
        group("real", &[], &[REAL_PASSTHROUGH]),
        group("idle", &[], &[]),
    ];

    #[test]
    fn scenarios_come_in_the_tables_order() {
        let scenarios = join("real c\nusual b a\n", &TABLE[..2]).unwrap();
        let names: Vec<_> = scenarios.iter().map(|it| &it.name).collect();
        assert_eq!(names, ["b", "a", "c"]);
    }

    #[test]
    fn what_no_machine_runs_is_an_error() {
        let needs_the_double = format!("usual a\nreal {}", NEED_THE_DOUBLE[0]);
        for (listing, complaint) in [
            ("usual a\nnew b", "no machine runs the group new"),
            ("usual a\nreal b\nidle c", "no machine runs the scenario c"),
            (&needs_the_double, "no machine runs the scenario an_unmap"),
            ("usual a\nreal a", "two scenarios are named a"),
            ("usual a", "the guest has no group real"),
        ] {
            let error = join(listing, &TABLE).err().unwrap().to_string();
            assert!(error.starts_with(complaint), "{error}");
        }
    }
}
