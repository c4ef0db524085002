// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `selftest` and `snapshot` under a real slurmctld and five slurmd, which share one guest.

use super::Cell;
use crate::machine::APPLICATIONS;
use crate::provision;
use crate::scenarios;
use crate::spec::REAL;
use anyhow::Result;
use check::command::run;
use xshell::{cmd, Shell};

pub fn cells() -> Vec<Cell> {
    vec![
        Cell::new("slurm_selftest", "`selftest --slurm`", || {
            under_slurm(&[
                "srun_names_the_node_that_corrupts_data_and_the_one_that_is_absent",
                "a_task_that_hangs_costs_only_its_own_pairs",
            ])
        }),
        Cell::new(
            "slurm_snapshots",
            "`snapshot` under srun, and `compare`",
            || under_slurm(&["srun_collects_the_snapshots_of_the_nodes_that_are_there"]),
        ),
    ]
}

fn under_slurm(names: &[&str]) -> Result<String> {
    provision::install("munge slurm-client slurmctld slurmd")?;
    let host = APPLICATIONS.build(&REAL)?;
    APPLICATIONS.run(&host, &scenarios::named(&names.join(" "))?)?;
    let sh = Shell::new()?;
    Ok(format!("Ran | {}", run(cmd!(sh, "slurmd -V"))?.trim()))
}
