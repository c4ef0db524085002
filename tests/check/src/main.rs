// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make check`. Its one argument is the value of `ONLY`.

use check::Runner;
use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut runner = Runner::new(&env::args().nth(1).unwrap_or_default());
    check::run_all(&mut runner);
    runner.finish()
}
