// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds out what works by having Kbuild compile it.

use crate::stage::{make_word, Stage};
use crate::{Refusal, Survey};
use std::fs;
use std::process::Command;

/// A file in `conftest/probes`, and what it means if that does not compile.
struct Probe {
    name: &'static str,
    problem: &'static str,
    remedy: &'static str,
}

/// Each is blamed only if those before it pass.
const PROBES: [Probe; 4] = [
    Probe {
        name: "kernel",
        problem: "cannot compile a module against the kernel's headers",
        remedy: "install the C compiler that built the kernel, and reinstall the headers",
    },
    Probe {
        name: "kernel_api",
        problem: "the kernel is too old for rs_peermem",
        remedy: "use Linux 5.19 or later",
    },
    Probe {
        name: "persistent_pins",
        problem: "the GPU driver's nv-p2p.h does not declare persistent pins",
        remedy: "install NVIDIA driver 535 or later, or 525 from 525.105.17",
    },
    Probe {
        name: "peer_client",
        problem: "the GPU driver's peer_mem.h does not declare the expected peer-memory client",
        remedy: "reinstall the driver's source; if that does not help, report its version",
    },
];

/// Refuses headers that lack something which the module uses.
pub(crate) fn check_headers(stage: &Stage, survey: &Survey) -> Result<(), Refusal> {
    let dir = stage.dir.join("conftest/probes");
    for probe in PROBES {
        let arguments = [
            format!("-C{}", make_word(&survey.kernel.dir)?),
            format!("M={}", make_word(&dir)?),
            format!("rs_nvidia_src={}", make_word(&survey.gpu_driver.source)?),
            format!("{}.o", probe.name),
        ];
        kbuild(stage, &arguments)
            .map_err(|evidence| Refusal::new(probe.problem, evidence, probe.remedy))?;
    }
    Ok(())
}

/// Runs Kbuild without showing its progress. Its warnings are passed on; its errors are returned.
pub(crate) fn kbuild(stage: &Stage, arguments: &[String]) -> Result<(), Vec<String>> {
    let output = Command::new("make")
        .args(arguments)
        .output()
        .map_err(|error| vec![format!("make: {error}")])?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        eprint!("{stderr}");
        return Ok(());
    }

    let errors = stderr
        .lines()
        .filter(|line| line.to_lowercase().contains("error"));
    let mut evidence: Vec<String> = errors.take(3).map(Into::into).collect();
    let log = stage.dir.join("conftest.log");
    evidence.push(match fs::write(&log, &output.stderr) {
        Ok(()) => format!("the whole output is in {}", log.display()),
        Err(_) => stderr.into_owned(),
    });
    Err(evidence)
}
