// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which checks run on which host.

use crate::doubles::Programs;
use crate::host::{Driver, Host, Spec};
use crate::tally::Tally;
use crate::task::step;
use crate::vm::Boot;
use crate::{build_checks, lints};
use anyhow::Result;

static HOSTS: [Spec; 4] = [
    Spec {
        series: "6.12",
        driver: Driver::Open,
        runtime: "freestanding",
    },
    Spec {
        series: "7.3",
        driver: Driver::Open,
        runtime: "kernel-crate",
    },
    Spec {
        series: "6.12",
        driver: Driver::Proprietary,
        runtime: "freestanding",
    },
    Spec {
        series: "7.3",
        driver: Driver::Proprietary,
        runtime: "freestanding",
    },
];

/// A way to build and boot a host.
struct Machine {
    name: &'static str,
    iommu: bool,
    drop_in: bool,
    /// Whether it runs a group of scenarios.
    runs: fn(Driver, &str) -> bool,
}

const MACHINES: [Machine; 2] = [
    Machine {
        name: "iommu",
        iommu: true,
        drop_in: true,
        runs: |driver, group| driver == Driver::Open || !matches!(group, "control" | "demo"),
    },
    Machine {
        name: "no-iommu-own-name",
        iommu: false,
        drop_in: false,
        runs: |driver, group| driver == Driver::Open && matches!(group, "data" | "loading"),
    },
];

impl Machine {
    fn build(&self, host: &Host) -> Result<String> {
        let arguments: &[&str] = if self.drop_in { &[] } else { &["DROP_IN=no"] };
        step(
            &format!("Building rs_peermem for {}", host.spec.name()),
            || host.make(arguments),
        )
    }

    fn boot<'a>(&self, name: &'a str, host: &'a Host, programs: &'a Programs) -> Boot<'a> {
        let module_name = if self.drop_in {
            "nvidia_peermem"
        } else {
            "rs_peermem"
        };
        Boot {
            name,
            host,
            programs,
            iommu: self.iommu,
            module_name,
        }
    }
}

/// Runs the checks whose names contain `filter`, and returns whether all passed.
pub fn test(filter: &str) -> bool {
    let mut tally = Tally::new(filter);
    if let Err(error) = lints::check(&mut tally) {
        tally.record("host/set-up", Err(error));
    }
    match Programs::build() {
        Ok(programs) => {
            for spec in &HOSTS {
                if let Err(error) = test_host(spec, &programs, &mut tally) {
                    tally.record(&format!("{}/set-up", spec.name()), Err(error));
                }
            }
        }
        Err(error) => tally.record("guest/set-up", Err(error)),
    }
    tally.finish()
}

fn test_host(spec: &'static Spec, programs: &Programs, tally: &mut Tally<'_>) -> Result<()> {
    let mut checks = Vec::new();
    for check in build_checks::ALL
        .iter()
        .filter(|check| (check.applies_to)(spec))
    {
        checks.push((format!("{}/build/{}", spec.name(), check.name), check.run));
    }
    checks.retain(|(name, _)| tally.wants(name));

    let mut boots = Vec::new();
    for machine in &MACHINES {
        let prefix = format!("{}/{}", spec.name(), machine.name);
        let mut scenarios = programs.scenarios()?;
        scenarios.retain(|(group, name)| {
            (machine.runs)(spec.driver, group) && tally.wants(&format!("{prefix}/{name}"))
        });
        let names: Vec<String> = scenarios.into_iter().map(|(_, name)| name).collect();
        if !names.is_empty() {
            boots.push((machine, prefix, names));
        }
    }
    if checks.is_empty() && boots.is_empty() {
        return Ok(());
    }

    let host = Host::set_up(spec)?;
    for (name, check) in checks {
        tally.record(&name, check(&host));
        host.lay_out()?;
    }
    for (machine, prefix, scenarios) in boots {
        machine.build(&host)?;
        println!("Booting {prefix}");
        machine
            .boot(&prefix, &host, programs)
            .run(&scenarios, |name, result| {
                tally.record(&format!("{prefix}/{name}"), result.map(drop));
            })?;
    }
    Ok(())
}

/// Returns whether all went as it should.
pub fn demo() -> Result<bool> {
    let (programs, machine) = (Programs::build()?, &MACHINES[0]);
    let host = Host::set_up(&HOSTS[0])?;
    let choices = machine.build(&host)?;
    let choices = choices
        .lines()
        .skip_while(|line| !line.starts_with("  kernel "));
    choices
        .take_while(|line| !line.starts_with("  name "))
        .for_each(|line| println!("{line}"));

    let mut outcome = Ok(String::new());
    step(
        &format!("Booting Linux {} in QEMU", host.kernel.release),
        || {
            let boot = machine.boot("demo", &host, &programs);
            boot.run(&["the_demo_tells_its_story".into()], |_, result| {
                outcome = result
            })
        },
    )?;
    println!("\n{}", outcome?);
    println!("The GPU is simulated, and so are its driver, libcuda and the peer-memory core.");
    println!("The NIC is soft-RoCE. The kernel, rdma-core, perftest and rs_peermem are real.");
    Ok(true)
}
