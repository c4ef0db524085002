// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make demo`: a host with each backend.

use crate::arch::Arch;
use crate::doubles::Programs;
use crate::host::{Host, Spec};
use crate::machine::USUAL;
use crate::suite::{STOCK, STOCK_WITHOUT_OFED};
use anyhow::Result;

pub fn run() -> Result<()> {
    let programs = Programs::build(Arch::X86_64)?;
    println!("\n== A host with OFED ==");
    tell(&STOCK, &programs, "the_demo_tells_its_story")?;
    println!("== A host with a stock kernel, and no OFED ==");
    tell(
        &STOCK_WITHOUT_OFED,
        &programs,
        "the_demo_goes_on_without_a_core",
    )?;
    println!("The GPU is simulated, and so are its driver, libcuda and the peer-memory core.");
    println!("The NIC is soft-RoCE. The kernel, rdma-core, perftest and rs_peermem are real.");
    Ok(())
}

fn tell(spec: &Spec, programs: &Programs, scenario: &str) -> Result<()> {
    let host = Host::set_up(spec)?;
    let output = USUAL.build(&host)?;
    let choices = output
        .lines()
        .skip_while(|line| !line.starts_with("  kernel "));
    choices
        .take_while(|line| !line.starts_with("  name "))
        .for_each(|line| println!("{line}"));

    println!("\n{}", USUAL.run(&host, programs, vec![scenario.into()])?);
    Ok(())
}
