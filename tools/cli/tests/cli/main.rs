// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The program, run on trees of files that are laid out like hosts.

#[path = "../../../../conftest/tests/survey/fake_module.rs"]
#[allow(dead_code)]
mod fake_module;

mod advice;
mod boards;
mod compare;
mod conduct;
mod expect_and_ignore;
mod field_cases;
mod findings;
mod fleet;
mod health;
mod health_checks;
mod machines;
mod next_boot;
mod platforms;
mod pods;
mod record;
mod roce;
mod run;
mod selftest;
mod snapshot;
mod status;
mod topo;
mod tree;
