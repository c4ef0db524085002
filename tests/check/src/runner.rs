// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs stages of checks with libtest-mimic, and sums them up.

use crate::Filter;
use anyhow::Result;
use libtest_mimic::{Arguments, Conclusion, Trial};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

pub struct Check {
    pub name: String,
    pub is_ignored: bool,
    run: Box<dyn FnOnce() -> Result<()> + Send>,
}

impl Check {
    pub fn new(name: impl Into<String>, run: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self {
            name: name.into(),
            is_ignored: false,
            run: Box::new(run),
        }
    }
}

/// A check for each of the functions, named `prefix/function`.
#[macro_export]
macro_rules! checks {
    ($prefix:literal, $($function:ident),* $(,)?) => {
        vec![$($crate::Check::new(concat!($prefix, "/", stringify!($function)), $function)),*]
    };
}

pub struct Runner {
    filter: Filter,
    stages: Vec<Conclusion>,
    failed_names: Vec<String>,
}

impl Runner {
    pub fn new(only: &str) -> Self {
        Self {
            filter: Filter::new(only),
            stages: Vec::new(),
            failed_names: Vec::new(),
        }
    }

    /// Starts the selected checks of a stage in their order, `threads` at a time. If `list` fails,
    /// that counts as a failed check, whatever is selected.
    pub fn run(
        &mut self,
        stage: &str,
        threads: usize,
        list: impl FnOnce(&Filter) -> Result<Vec<Check>>,
    ) {
        let checks = match list(&self.filter) {
            Ok(mut checks) => {
                checks.retain(|check| self.filter.selects(&check.name));
                checks
            }
            Err(error) => vec![Check::new(format!("{stage}/set-up"), || Err(error))],
        };
        if checks.is_empty() {
            return;
        }

        let (failure, failures) = mpsc::channel();
        let trials = checks.into_iter().map(|check| {
            let (name, failure) = (check.name.clone(), failure.clone());
            let run = move || {
                let result = (check.run)().inspect_err(|_| _ = failure.send(name));
                result.map_err(|error| format!("{error:#}").into())
            };
            Trial::test(check.name, run).with_ignored_flag(check.is_ignored)
        });
        let arguments = Arguments {
            test_threads: Some(threads),
            ..Arguments::default()
        };
        let conclusion = libtest_mimic::run(&arguments, trials.collect());
        self.stages.push(conclusion);
        self.failed_names.extend(failures.try_iter());
    }

    /// Prints the summary of all stages. A run that checked nothing has failed.
    pub fn finish(self) -> ExitCode {
        let sum = |count: fn(&Conclusion) -> u64| self.stages.iter().map(count).sum::<u64>();
        let passed = sum(|stage| stage.num_passed);
        let failed = sum(|stage| stage.num_failed);
        let ignored = sum(|stage| stage.num_ignored);
        for name in &self.failed_names {
            println!("failed: {name}");
        }
        if self.stages.is_empty() {
            println!("ONLY is part of no check's name.");
        }
        if ignored > 0 {
            println!("{ignored} skipped, for the attribute #[ignore]");
        }
        println!("{passed} passed, {failed} failed");
        match passed > 0 && failed == 0 {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        }
    }
}
