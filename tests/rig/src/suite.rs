// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which checks run on which host.

use crate::doubles::Programs;
use crate::host::{Driver, Host, Spec};
use crate::tally::Tally;
use crate::task::step;
use crate::variant::Variant;
use crate::vm::Boot;
use crate::{build_checks, lints, plants};
use anyhow::Result;

const STOCK: Spec = Spec {
    series: "6.12",
    debug: false,
    driver: Driver::Open,
    variant: Variant::Debian,
    runtime: "freestanding",
};

static HOSTS: [Spec; 7] = [
    STOCK,
    Spec {
        series: "7.3",
        runtime: "kernel-crate",
        ..STOCK
    },
    Spec {
        driver: Driver::Proprietary,
        ..STOCK
    },
    Spec {
        series: "7.3",
        driver: Driver::Proprietary,
        ..STOCK
    },
    Spec {
        driver: Driver::Proprietary,
        variant: Variant::Driver470,
        ..STOCK
    },
    Spec {
        variant: Variant::Driver580,
        ..STOCK
    },
    Spec {
        variant: Variant::Ofed49,
        ..STOCK
    },
];

static STRESS_HOST: Spec = Spec {
    debug: true,
    ..STOCK
};

/// A way to build and boot a host.
struct Machine {
    name: &'static str,
    iommu: bool,
    drop_in: bool,
    poison: bool,
    /// The groups of scenarios that it runs on a host.
    groups: fn(&Spec) -> &'static str,
}

const USUAL: Machine = Machine {
    name: "iommu",
    iommu: true,
    drop_in: true,
    poison: false,
    groups: |spec| match (spec.debug, spec.variant, spec.driver) {
        (true, _, _) => "stress",
        (_, Variant::Debian, Driver::Open) => {
            "loading programs data lifetime pin_kinds refusals reports control demo last"
        }
        (_, Variant::Debian, Driver::Proprietary) => {
            "loading programs lifetime pin_kinds refusals reports"
        }
        _ => "levels",
    },
};

const MACHINES: [Machine; 3] = [
    USUAL,
    Machine {
        name: "poisoned",
        poison: true,
        groups: |spec| match (spec.debug, spec.variant, spec.driver) {
            (false, Variant::Debian, Driver::Open) => "races weaknesses",
            (false, Variant::Driver470, _) => "races",
            _ => "",
        },
        ..USUAL
    },
    Machine {
        name: "no-iommu-own-name",
        iommu: false,
        drop_in: false,
        groups: |spec| match (spec.debug, spec.variant, spec.driver) {
            (false, Variant::Debian, Driver::Open) => "loading data",
            _ => "",
        },
        ..USUAL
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
            poison: self.poison,
            module_name,
        }
    }
}

/// Runs the checks whose names contain `filter`, and returns whether all passed.
pub fn test(filter: &str) -> bool {
    let mut tally = Tally::new(filter);
    if let Err(error) = lints::check(&mut tally).and_then(|()| plants::check(&mut tally)) {
        tally.record("host/set-up", Err(error));
    }
    test_hosts(&HOSTS, tally)
}

/// The same, for the stress scenarios.
pub fn stress(filter: &str) -> bool {
    test_hosts(std::slice::from_ref(&STRESS_HOST), Tally::new(filter))
}

fn test_hosts(hosts: &'static [Spec], mut tally: Tally<'_>) -> bool {
    match Programs::build() {
        Ok(programs) => {
            for spec in hosts {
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
            (machine.groups)(spec)
                .split(' ')
                .any(|wanted| wanted == group)
                && tally.wants(&format!("{prefix}/{name}"))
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
                let figures = result.as_ref().ok().filter(|_| spec.debug).cloned();
                tally.record(&format!("{prefix}/{name}"), result.map(drop));
                figures
                    .iter()
                    .flat_map(|text| text.lines())
                    .for_each(|line| println!("        {line}"));
            })?;
    }
    Ok(())
}

/// Returns whether all went as it should.
pub fn demo() -> Result<bool> {
    let (programs, machine) = (Programs::build()?, &USUAL);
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
