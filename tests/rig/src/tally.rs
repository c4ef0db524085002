// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chooses checks by name, and counts their results.

use anyhow::Result;

pub struct Tally<'a> {
    filter: &'a str,
    passed: usize,
    failed: Vec<String>,
}

impl<'a> Tally<'a> {
    pub fn new(filter: &'a str) -> Self {
        Self {
            filter,
            passed: 0,
            failed: Vec::new(),
        }
    }

    pub fn wants(&self, name: &str) -> bool {
        self.filter.split(',').any(|part| name.contains(part))
    }

    /// Runs `check` if it is wanted.
    pub fn check(&mut self, name: &str, check: impl FnOnce() -> Result<()>) {
        if self.wants(name) {
            self.record(name, check());
        }
    }

    pub fn record(&mut self, name: &str, result: Result<()>) {
        match result {
            Ok(()) => {
                println!("  ok    {name}");
                self.passed += 1;
            }
            Err(error) => {
                println!("  FAIL  {name}");
                format!("{error:#}")
                    .lines()
                    .for_each(|line| println!("        {line}"));
                self.failed.push(name.into());
            }
        }
    }

    /// Prints the summary, and returns whether all is well.
    pub fn finish(self) -> bool {
        println!();
        self.failed
            .iter()
            .for_each(|name| println!("failed: {name}"));
        if self.passed + self.failed.len() == 0 {
            println!("No check has {:?} in its name.", self.filter);
        }
        println!("{} passed, {} failed", self.passed, self.failed.len());
        self.passed > 0 && self.failed.is_empty()
    }
}
