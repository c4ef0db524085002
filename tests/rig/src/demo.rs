// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make demo`: a host with each backend.

use crate::machine::ROOT_PORTS;
use crate::provision::NvidiaSource;
use crate::scenarios;
use crate::spec::{Spec, REAL, REAL_WITHOUT_OFED};
use anyhow::Result;

pub fn run() -> Result<()> {
    println!("\n== A host with OFED ==");
    tell(&REAL, "the_demo_tells_its_story")?;
    println!("== A host with a stock kernel, and no OFED ==");
    tell(&REAL_WITHOUT_OFED, "the_demo_goes_on_without_a_core")?;
    println!(
        "Real: rs_peermem, the kernel, rdma-core, perftest, and NVIDIA's nv-p2p.c and nv-dma.c \
         ({}).",
        NvidiaSource::fetch()?.version
    );
    println!("Simulated: the GPU, the rest of its driver, libcuda and the peer-memory core.");
    println!("The NIC is soft-RoCE with the rig's hooks, behind a translating IOMMU.");
    Ok(())
}

fn tell(spec: &Spec, scenario: &str) -> Result<()> {
    let host = ROOT_PORTS.build(spec)?;
    let output = host.make_log()?;
    let choices = output
        .lines()
        .skip_while(|line| !line.starts_with("  kernel "));
    choices
        .take_while(|line| !line.starts_with("  name "))
        .for_each(|line| println!("{line}"));

    println!("\n{}", ROOT_PORTS.run(&host, &scenarios::named(scenario)?)?);
    Ok(())
}
