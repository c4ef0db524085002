// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chooses the build, says why, and writes it down for Kbuild.

use crate::probe::{self, Features};
use crate::stage::{make_word, make_words, Stage};
use crate::toolchain::{Freestanding, Toolchain};
use crate::{Backend, Host, Options, Origin, Refusal, Runtime, Survey};
use std::path::Path;

/// Prepares `build/` in `checkout`. `report` gets each topic and finding as it is settled.
pub fn configure(
    checkout: &Path,
    survey: &Survey,
    options: &Options,
    report: impl Fn(&str, &str),
) -> Result<(), Refusal> {
    report_survey(survey, options, &report);
    let toolchain = Toolchain::probe(options)?;
    report("toolchain", &toolchain.versions);

    let stage = Stage::new(checkout)?;
    let features = Features::probe(&stage, survey)?;
    if survey.route.peer_core().is_some() {
        report_features(features, &report);
    }

    let (name, why) = match (survey.route.backend(), options.drop_in) {
        (Backend::PeerMemory, true) => (
            "nvidia_peermem",
            "NCCL and UCX look for that (DROP_IN=no changes it)",
        ),
        (Backend::PeerMemory, false) => ("rs_peermem", "DROP_IN says so"),
        (Backend::DmaBuf, _) => (
            "rs_peermem",
            "NVIDIA's name would promise a peer-memory client",
        ),
    };
    let build = Build {
        stage,
        survey,
        options,
        features,
        toolchain,
        name,
    };
    let (runtime, reason) = build.choose_runtime()?;
    report("runtime", &format!("{}, because {reason}", runtime.name()));
    report("name", &format!("{name} once loaded, because {why}"));
    Ok(())
}

fn report_features(features: Features, report: impl Fn(&str, &str)) {
    report(
        "pins",
        match features.persistent_pins {
            _ if features.tegra => "persistent only, because Jetson's driver holds ordinary pages",
            true => "persistent and callback, because code for both compiles against nv-p2p.h",
            false => "callback only, because nv-p2p.h declares no persistent pins",
        },
    );
    report(
        "core flags",
        match features.core_has_flags {
            true => "offered, because the core's peer_mem.h declares them",
            false => "left out, because the core has no peer_mem.h that declares them",
        },
    );
}

fn report_survey(survey: &Survey, options: &Options, report: impl Fn(&str, &str)) {
    let Survey {
        kernel,
        gpu_driver: gpu,
        gpu_source,
        route,
        ..
    } = survey;
    report(
        "kernel",
        &format!("{}, headers in {}", kernel.release, kernel.dir.display()),
    );

    let flavour = match (gpu.is_tegra, gpu.proprietary) {
        (true, _) => "Jetson",
        (_, true) => "proprietary",
        _ => "open",
    };
    report(
        "GPU driver",
        &format!("{} ({flavour}), {}", gpu.version, gpu.module.display()),
    );
    report("", &format!("source in {}", gpu_source.display()));

    let reason = match route.peer_core().map(|core| &core.origin) {
        Some(Origin::Ofed(dir)) => format!("OFED in {} has the core", dir.display()),
        Some(Origin::Module(file)) => format!("{} has the core", file.display()),
        Some(Origin::Kernel) => "the kernel itself has the core".into(),
        None if options.backend.is_some() => "BACKEND says so".into(),
        None => "neither this kernel nor an OFED for it has a peer-memory core".into(),
    };
    report(
        "backend",
        &format!("{}, because {reason}", route.backend().name()),
    );
}

struct Build<'a> {
    stage: Stage,
    survey: &'a Survey,
    options: &'a Options,
    features: Features,
    toolchain: Toolchain,
    /// The module's name in the kernel.
    name: &'static str,
}

impl Build<'_> {
    /// Leaves the stage set for the runtime that it returns.
    fn choose_runtime(&self) -> Result<(Runtime, String), Refusal> {
        let told = "RUNTIME says so";
        let reason = match self.options.runtime {
            Some(Runtime::Freestanding) => told.into(),
            Some(Runtime::KernelCrate) => {
                self.set_kernel_crate()?;
                return Ok((Runtime::KernelCrate, told.into()));
            }
            None => match self.set_kernel_crate() {
                Ok(()) => return Ok((Runtime::KernelCrate, "the module builds with it".into())),
                Err(refusal) => refusal.problem,
            },
        };
        self.set_freestanding()?;
        Ok((Runtime::Freestanding, reason))
    }

    /// The crate's interface is unstable, so the only probe that counts is the module itself.
    fn set_kernel_crate(&self) -> Result<(), Refusal> {
        let kdir = self
            .survey
            .kernel_crate_dir(&Host::new("/"), self.options)?;
        let mut arguments = self.write_config(Runtime::KernelCrate, &kdir, &[])?;
        arguments.push("modules".into());
        probe::kbuild(&self.stage, &arguments).map_err(|evidence| {
            Refusal::new(
                "the module does not build with this kernel's crate (see build/conftest.log)",
                evidence,
                "set RUSTC to the compiler that built the kernel, or leave RUNTIME out",
            )
        })
    }

    fn set_freestanding(&self) -> Result<(), Refusal> {
        let kernel = &self.survey.kernel;
        let toolchain = Freestanding::probe(&self.options.rustc, kernel)?;
        self.stage.write("target.json", &toolchain.target_json)?;
        let settings = [
            ("core_src", make_word(&toolchain.core_src)?),
            ("core_edition", toolchain.core_edition),
            ("no_jump_tables", toolchain.no_jump_tables),
        ];
        self.write_config(Runtime::Freestanding, &kernel.dir, &settings)?;
        Ok(())
    }

    /// Writes `config.mk`, and returns the arguments that start Kbuild on it.
    fn write_config(
        &self,
        runtime: Runtime,
        kdir: &Path,
        settings: &[(&str, &str)],
    ) -> Result<Vec<String>, Refusal> {
        let Survey {
            kernel,
            gpu_driver,
            route,
            ..
        } = self.survey;
        // modpost reads the kernel's own exports by itself, and would object to a repeat.
        let ofed = route
            .peer_core()
            .filter(|core| core.origin != Origin::Kernel);
        let ofed = ofed.into_iter().flat_map(|core| &core.exports);
        let imports = gpu_driver.exports.iter().chain(ofed);
        let symvers: String = imports.map(|export| export.to_string() + "\n").collect();
        let symvers = self.stage.write("imports.symvers", &symvers)?;

        let rustc = make_word(&self.options.rustc)?;
        let mut arguments = vec![
            format!("-C{}", make_word(kdir)?),
            format!("M={}", make_word(&self.stage.dir)?),
            format!("KBUILD_EXTRA_SYMBOLS={}", make_word(&symvers)?),
            format!("RUSTC={rustc}"),
        ];
        arguments.extend(kernel.toolchain());
        if kdir != kernel.dir {
            // Debian's Makefile would lead back to the headers that lack the metadata.
            arguments.push(format!("KBUILD_OUTPUT={}", make_word(kdir)?));
        }

        let common = [
            ("kbuild", &*arguments.join(" ")),
            ("name", self.name),
            ("version", env!("CARGO_PKG_VERSION")),
            ("backend", &route.backend().name().replace('-', "_")),
            ("runtime", runtime.name()),
            ("inputs", &self.survey.inputs(self.options)),
            ("features", &self.features.names()),
            ("header_dirs", &make_words(&self.survey.header_dirs)?),
            ("rustc", rustc),
            ("bindgen", make_word(&self.options.bindgen)?),
            ("bindgen_flags", self.toolchain.bindgen_flags),
            // Only so that a new toolchain changes this file, and so rebuilds all.
            ("toolchain", &self.toolchain.versions),
        ];
        let lines = common.iter().chain(settings);
        let lines: String = lines
            .map(|(key, value)| ["rs_", key, " := ", value, "\n"].concat())
            .collect();
        self.stage
            .write("config.mk", &format!("# Written by conftest.\n{lines}"))?;
        Ok(arguments)
    }
}
