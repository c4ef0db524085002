// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which checks run on which host.

use crate::host::{Driver, Host, Spec};
use crate::queue::{Finished, Queue};
use crate::tally::Tally;
use crate::variant::Variant;
use crate::{
    build_checks, install_checks, lints, machine, mirror, plants, preload_checks, shell_checks,
};
use anyhow::Result;

pub const STOCK: Spec = Spec {
    series: "6.12",
    debug: false,
    driver: Driver::Open,
    real_driver: false,
    variant: Variant::Debian,
    runtime: "freestanding",
};

pub const NEWEST: Spec = Spec {
    series: "7.3",
    runtime: "kernel-crate",
    ..STOCK
};

pub const STOCK_WITHOUT_OFED: Spec = Spec {
    variant: Variant::NoOfed,
    ..STOCK
};

pub const REAL: Spec = Spec {
    real_driver: true,
    ..STOCK
};

pub const REAL_WITHOUT_OFED: Spec = Spec {
    real_driver: true,
    ..STOCK_WITHOUT_OFED
};

static HOSTS: [Spec; 13] = [
    STOCK,
    REAL,
    NEWEST,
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
    Spec {
        variant: Variant::Tegra,
        ..STOCK
    },
    STOCK_WITHOUT_OFED,
    REAL_WITHOUT_OFED,
    Spec {
        series: "7.3",
        runtime: "kernel-crate",
        ..STOCK_WITHOUT_OFED
    },
    Spec {
        series: "6.1",
        ..STOCK_WITHOUT_OFED
    },
];

static STRESS_HOSTS: [Spec; 4] = [
    Spec {
        debug: true,
        ..REAL
    },
    Spec {
        debug: true,
        ..NEWEST
    },
    Spec {
        debug: true,
        ..STOCK
    },
    Spec {
        debug: true,
        ..STOCK_WITHOUT_OFED
    },
];

/// Runs the checks whose names contain `filter`, and returns whether all passed.
pub fn test(filter: &str) -> bool {
    let (mut tally, queue) = (Tally::new(filter), Queue::new());
    test_hosts(&HOSTS, &queue, &mut tally);
    shell_checks::check(&mut tally);
    preload_checks::check(&mut tally);
    install_checks::check(&mut tally);
    mirror::check(&mut tally);
    if let Err(error) = lints::check(&mut tally).and_then(|()| plants::check(&mut tally)) {
        tally.record("host/set-up", Err(error));
    }
    queue.add_worker();
    queue.close().for_each(|boot| record(boot, &mut tally));
    tally.finish()
}

/// The same, for the stress scenarios. Their guests need both cores, and so run in turn.
pub fn stress(filter: &str) -> bool {
    let (mut tally, queue) = (Tally::new(filter), Queue::new());
    test_hosts(&STRESS_HOSTS, &queue, &mut tally);
    queue.close().for_each(|boot| record(boot, &mut tally));
    tally.finish()
}

fn record((boot, outcomes): Finished, tally: &mut Tally<'_>) {
    for (scenario, result) in outcomes {
        let figures = result
            .as_ref()
            .ok()
            .filter(|_| boot.contains("debug"))
            .cloned();
        tally.record(&format!("{boot}/{scenario}"), result.map(drop));
        let figures = figures.iter().flat_map(|text| text.lines());
        figures.for_each(|line| println!("        {line}"));
    }
}

fn test_hosts(hosts: &[Spec], queue: &Queue, tally: &mut Tally<'_>) {
    for spec in hosts {
        if let Err(error) = test_host(spec, queue, tally) {
            tally.record(&format!("{}/set-up", spec.name()), Err(error));
        }
        queue.finished_so_far().for_each(|boot| record(boot, tally));
    }
}

fn test_host(spec: &Spec, queue: &Queue, tally: &mut Tally<'_>) -> Result<()> {
    let mut checks = Vec::new();
    for check in build_checks::ALL
        .iter()
        .filter(|check| (check.applies_to)(spec))
    {
        checks.push((format!("{}/build/{}", spec.name(), check.name), check.run));
    }
    checks.retain(|(name, _)| tally.wants(name));

    let mut boots = Vec::new();
    for machine in &machine::ALL {
        let prefix = machine.name_on(spec);
        let mut names = machine.scenarios(spec)?;
        names.retain(|name| tally.wants(&format!("{prefix}/{name}")));
        if !names.is_empty() {
            boots.push((machine, names));
        }
    }
    if checks.is_empty() && boots.is_empty() {
        return Ok(());
    }

    let host = Host::set_up(spec)?;
    for (machine, scenarios) in boots {
        machine.build(&host)?;
        queue.push(machine.boot(&host, scenarios)?);
    }
    for (name, check) in checks {
        tally.record(&name, check(&host));
        host.lay_out()?;
    }
    Ok(())
}
