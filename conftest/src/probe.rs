// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds out what works by having Kbuild compile it.

use crate::stage::{make_word, make_words, Stage};
use rs_peermem_host::gpu_source::WORKING_DRIVERS;
use rs_peermem_host::survey::Survey;
use rs_peermem_host::Diagnostic;
use std::fs;
use std::process::Command;

/// Kbuild runs `rustc --version` even to compile C, and that rustc may not have been checked.
pub(crate) const NO_RUSTC: &str = "RUSTC=false";

/// A file in `conftest/probes`, and what it means if that does not compile.
struct Probe {
    name: &'static str,
    problem: &'static str,
    remedy: &'static str,
}

const OF_THE_KERNEL: &[Probe] = &[
    Probe {
        name: "kernel",
        problem: "cannot compile a module against the kernel's headers",
        remedy: "install the C compiler that built the kernel, and reinstall the headers",
    },
    Probe {
        name: "kernel_api",
        problem: "the kernel is too old for rs_peermem",
        remedy: "use Linux 4.18 or later",
    },
];

const OF_A_DISCRETE_GPU: &[Probe] = &[
    Probe {
        name: "callback_pins",
        problem: "the GPU driver's nv-p2p.h does not declare the expected functions",
        remedy: WORKING_DRIVERS,
    },
    Probe {
        name: "safe_put",
        problem: "this GPU driver's nv-p2p (515 to 525.89.02, and 530) cannot be used safely",
        remedy: WORKING_DRIVERS,
    },
    Probe {
        name: "peer_client",
        problem: "the GPU driver's peer_mem.h does not declare the expected peer-memory client",
        remedy: "reinstall the driver's source; if that does not help, report its version",
    },
];

const OF_TEGRA: &[Probe] = &[
    Probe {
        name: "tegra_pins",
        problem: "Jetson's nv-p2p.h does not declare the expected functions",
        remedy: "use Jetson Linux 36, and install nvidia-l4t-kernel-oot-headers",
    },
    Probe {
        name: "peer_client",
        problem: "the peer-memory core has no rdma/peer_mem.h that declares the expected client",
        remedy: "install DOCA-OFED with its headers, or set OFED_DIR to its build",
    },
];

/// What differs among the hosts on which the module works.
#[derive(Clone, Copy)]
pub(crate) struct Features {
    pub(crate) tegra: bool,
    pub(crate) persistent_pins: bool,
    pub(crate) prefers_persistent_pins: bool,
    pub(crate) core_has_flags: bool,
    lower_case_pde_data: bool,
}

impl Features {
    /// Refuses headers that lack something which the module cannot do without.
    pub(crate) fn probe(stage: &Stage, survey: &Survey) -> Result<Self, Diagnostic> {
        let mut arguments = vec![
            format!("-C{}", make_word(&survey.kernel.dir)?),
            format!("M={}/conftest/probes", make_word(&stage.dir)?),
            format!("rs_header_digest={}", survey.header_digest),
            format!("rs_header_dirs={}", make_words(&survey.header_dirs)?),
            NO_RUSTC.into(),
        ];
        arguments.extend(survey.kernel.toolchain());
        if let Some(dir) = survey.plan.ofed_dir() {
            arguments.push(format!("rs_ofed_include={}/include", make_word(dir)?));
        }
        let optional = ["persistent_pins", "core_flags", "lower_case_pde_data"];
        let tegra = survey.gpu_driver.is_tegra;
        // Each is blamed only if those before it pass.
        let required = OF_THE_KERNEL
            .iter()
            .chain(if tegra { OF_TEGRA } else { OF_A_DISCRETE_GPU });
        let names = required.clone().map(|probe| probe.name).chain(optional);
        let passed = compile_each(stage, &arguments, names.collect());
        for probe in required.filter(|probe| !passed.contains(&probe.name)) {
            // By itself, so that the evidence is its own.
            let object = format!("{}.o", probe.name);
            kbuild(stage, &[&arguments[..], &[object]].concat())
                .map_err(|evidence| Diagnostic::new(probe.problem, evidence, probe.remedy))?;
        }

        let [persistent_pins, core_has_flags, lower_case_pde_data] =
            optional.map(|name| passed.contains(&name));
        if !persistent_pins && survey.plan.peer_core().is_none() {
            return Err(Diagnostic::new(
                "the dma-buf backend needs persistent pins",
                ["the GPU driver's nv-p2p.h declares none".into()],
                "install the open NVIDIA driver, 535 or later",
            ));
        }
        Ok(Self {
            tegra,
            persistent_pins,
            prefers_persistent_pins: survey.prefers_persistent_pins,
            core_has_flags,
            lower_case_pde_data,
        })
    }

    /// As the C code's macros know them, less their prefix.
    pub(crate) fn names(self) -> String {
        let all = [
            ("tegra", self.tegra),
            ("persistent_pins", self.persistent_pins),
            ("prefers_persistent_pins", self.prefers_persistent_pins),
            ("core_has_flags", self.core_has_flags),
            ("lower_case_pde_data", self.lower_case_pde_data),
        ];
        let found = all
            .into_iter()
            .filter_map(|(name, found)| found.then_some(name));
        found.collect::<Vec<_>>().join(" ")
    }
}

/// Those of the probes `names` that compile. Kbuild is slow to start, so this does that once.
fn compile_each<'a>(stage: &Stage, arguments: &[String], mut names: Vec<&'a str>) -> Vec<&'a str> {
    let objects = names.iter().map(|name| format!("{name}.o"));
    let mut make = Command::new("make");
    make.arg("--keep-going").args(arguments).args(objects);
    // Kbuild keeps LC_ALL from the make that names the object.
    make.envs([("LC_ALL", "C"), ("LC_MESSAGES", "C")])
        .env_remove("LANGUAGE");
    let Ok(output) = make.output() else {
        return Vec::new();
    };
    let stderr = String::from_utf8_lossy(&output.stderr);
    let failed = |name: &&str| stderr.contains(&format!("{name}.o] Error"));
    if !output.status.success() && !names.iter().any(failed) {
        return Vec::new();
    }
    let dir = stage.dir.join("conftest/probes");
    names.retain(|name| !failed(name) && dir.join(format!("{name}.o")).exists());
    names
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
