// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `selftest` and `snapshot` under a real slurmctld and five slurmd, which share one guest.

use super::Cell;
use crate::machine::APPLICATIONS;
use crate::provision;
use crate::scenarios;
use crate::spec::REAL;
use anyhow::{ensure, Result};
use check::command::run;
use rs_peermem_host::node_list;
use xshell::{cmd, Shell};

pub fn cells() -> Vec<Cell> {
    vec![
        Cell::new("slurm_selftest", "`selftest --slurm`", || {
            under_slurm(&[
                "srun_names_the_node_that_corrupts_data_and_the_one_that_is_absent",
                "a_task_that_hangs_costs_only_its_own_pairs",
                "late_and_absent_tasks_give_one_report_that_names_only_the_absent",
            ])
        }),
        Cell::new(
            "slurm_snapshots",
            "`snapshot` under srun, and `compare`",
            || under_slurm(&["srun_collects_the_snapshots_of_the_nodes_that_are_there"]),
        ),
        Cell::new(
            "slurm_health_check",
            "The health check under slurmd",
            || under_slurm(&["the_health_check_drains_and_resumes_only_what_is_its_own"]),
        ),
        Cell::new(
            "slurm_node_lists",
            "Node lists, beside `scontrol show hostnames`",
            node_lists,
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

fn node_lists() -> Result<String> {
    provision::install("slurm-client")?;
    let sh = Shell::new()?;
    let dir = sh.create_temp_dir()?;
    let settings = dir.path().join("slurm.conf");
    sh.write_file(&settings, "ClusterName=rig\nSlurmctldHost=localhost\n")?;
    for list in [
        "dgx[064-127]",
        "nid[000990-001010]",
        "gpu_a[01-04]",
        "login,n[8-11,015]",
        "n[098-102],n[98-102]",
        "r[1-2]n[09-10]",
        "r[1,3]c[1-2]n[1-2]",
        "a[1-2]b[1-2]c[1-2]d[1-2]",
        "ip-10-0-[1-2]-[7,9]",
        "n[1-2].ib",
        "n[0-10]",
        "n7[08-11]",
        "b2,a1",
    ] {
        let slurms = run(cmd!(sh, "scontrol show hostnames {list}").env("SLURM_CONF", &settings))?;
        let ours = node_list::expand(list).unwrap_or_default();
        ensure!(
            slurms.lines().eq(&ours),
            "{list} gives {ours:?}, and Slurm gives:\n{slurms}"
        );
    }
    Ok(format!(
        "Ran | {}",
        run(cmd!(sh, "scontrol --version").env("SLURM_CONF", &settings))?.trim()
    ))
}
