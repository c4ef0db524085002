// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make matrix`: what needs a whole Debian system, or is too slow for CI.

mod builds;
mod platforms;
mod providers;
mod system;
mod upgrades;

use crate::doubles::Programs;
use crate::tally::Tally;
use crate::task::{self, CACHE};
use anyhow::Result;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use xshell::{cmd, Shell};

type Cell = fn(&Programs) -> Result<()>;

const CELLS: [(&str, Cell); 9] = [
    ("linux_5.10", platforms::linux_5_10),
    ("linux_6.1_with_ofed", platforms::linux_6_1),
    ("linux_6.12_real_time", platforms::linux_6_12_rt),
    ("an_admins_year", upgrades::an_admins_year),
    (
        "a_clone_installs_with_dkms_2.8",
        upgrades::a_clone_installs_with_dkms_2_8,
    ),
    ("debian_12_needs_only_its_own_packages", upgrades::debian_12),
    (
        "the_modules_package_needs_no_compiler",
        builds::module_package,
    ),
    ("rpmlint_finds_no_error", builds::rpms),
    ("nvidias_real_driver_is_built_against", builds::real_driver),
];

/// Runs the cells whose names contain `filter`, but for those that this very source has passed.
pub fn run(filter: &str) -> bool {
    let mut tally = Tally::new(filter);
    if let Err(error) = run_cells(&mut tally) {
        tally.record("set-up", Err(error));
    }
    tally.finish()
}

fn run_cells(tally: &mut Tally<'_>) -> Result<()> {
    let (sh, programs) = (Shell::new()?, Programs::build()?);
    sh.change_dir("/src");
    let skipped =
        "( -name .git -o -name build -o -name dist -o -name target ) -prune -o".split(' ');
    let sums = task::run(cmd!(sh, "find . {skipped...} -type f -exec cksum").args(["{}", "+"]))?;
    let mut hasher = DefaultHasher::new();
    sums.lines()
        .collect::<std::collections::BTreeSet<_>>()
        .hash(&mut hasher);
    let passed = Path::new(CACHE).join(format!("matrix/{:x}", hasher.finish()));

    for (name, cell) in CELLS {
        tally.check(name, || {
            if passed.join(name).exists() {
                println!("{name} has passed before, with the same source");
                return Ok(());
            }
            cell(&programs)?;
            Ok(sh.write_file(passed.join(name), "")?)
        });
    }
    Ok(())
}
