// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chooses the build, says why, and writes it down for Kbuild.

use crate::freestanding;
use crate::probe::{self, Features};
use crate::stage::{make_word, make_words, Setting, Stage};
use crate::toolchain::Toolchain;
use rs_peermem_host::options::{Backend, Options, Runtime};
use rs_peermem_host::peer_core::Origin;
use rs_peermem_host::prebuilt::Prebuilt;
use rs_peermem_host::survey::Survey;
use rs_peermem_host::{Diagnostic, Host};
use std::path::{Path, PathBuf};

/// Prepares `build/` in `checkout`. `report` gets each topic and finding as it is settled.
pub fn configure(
    checkout: &Path,
    survey: &Survey,
    options: &Options,
    report: impl Fn(&str, &str),
) -> Result<(), Diagnostic> {
    report_survey(survey, options, &report);
    let stage = Stage::new(checkout, &checkout.join("build"))?;
    let features = Features::probe(&stage, survey)?;
    if survey.plan.peer_core().is_some() {
        report_features(features, &report);
    }

    let (name, why) = match (survey.plan.backend(), options.drop_in) {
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
        checkout: checkout
            .canonicalize()
            .map_err(Diagnostic::io("open", checkout))?,
        stage,
        survey,
        options,
        features,
        name,
    };
    let (runtime, reason, toolchain) = build.choose_runtime()?;
    report("runtime", &format!("{}, because {reason}", runtime.name()));
    report("toolchain", &toolchain);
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
    if features.persistent_pins && !features.tegra {
        report(
            "",
            match features.prefers_persistent_pins {
                true => "persistent by default, as in this driver's nvidia-peermem",
                false => "callback by default, as in this driver's nvidia-peermem",
            },
        );
    }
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
        plan,
        ..
    } = survey;
    report(
        "kernel",
        &format!("{}, headers in {}", kernel.release, kernel.dir.display()),
    );

    report(
        "GPU driver",
        &format!(
            "{} ({}), {}",
            gpu.version,
            gpu.flavour(),
            gpu.module.display()
        ),
    );
    report("", &format!("source in {}", gpu_source.display()));
    if gpu.lacks_versions() {
        report(
            "",
            "there is no nvidia.ko, so modpost will call its symbols undefined",
        );
    }

    let reason = match plan.peer_core().map(|core| &core.origin) {
        Some(Origin::Ofed(dir)) => format!("OFED in {} has the core", dir.display()),
        Some(Origin::Module(file)) => format!("{} has the core", file.display()),
        Some(Origin::Kernel) => "the kernel itself has the core".into(),
        None if options.backend.is_some() => "BACKEND says so".into(),
        None => "neither this kernel nor an OFED for it has a peer-memory core".into(),
    };
    report(
        "backend",
        &format!("{}, because {reason}", plan.backend().name()),
    );
}

struct Build<'a> {
    checkout: PathBuf,
    stage: Stage,
    survey: &'a Survey,
    options: &'a Options,
    features: Features,
    /// The module's name in the kernel.
    name: &'static str,
}

impl Build<'_> {
    /// Leaves the stage set for the runtime that it returns, with the reason and the toolchain.
    fn choose_runtime(&self) -> Result<(Runtime, String, String), Diagnostic> {
        let told = || "RUNTIME says so".to_owned();
        let reason = match self.options.runtime {
            Some(Runtime::Freestanding) => told(),
            Some(Runtime::KernelCrate) => {
                return Ok((Runtime::KernelCrate, told(), self.set_kernel_crate()?));
            }
            None => match self.set_kernel_crate() {
                Ok(toolchain) => {
                    let reason = "the module builds with it".into();
                    return Ok((Runtime::KernelCrate, reason, toolchain));
                }
                Err(refusal) => refusal.summary,
            },
        };
        Ok((Runtime::Freestanding, reason, self.set_freestanding()?))
    }

    /// The crate's interface is unstable, so the only probe that counts is the module itself.
    fn set_kernel_crate(&self) -> Result<String, Diagnostic> {
        let remedy = "set RUSTC to the compiler that built the kernel, or leave RUNTIME out";
        let kdir = self
            .survey
            .kernel_crate_dir(&Host::new("/"), self.options)?;
        // rustc reads only the metadata that its own version wrote.
        let wanted = self.survey.kernel.value("RUSTC_VERSION_TEXT");
        let toolchain = Toolchain::find(self.options, |rustc| match wanted {
            Some(wanted) if wanted != rustc.version => Err(Diagnostic::new(
                "rustc is not the one that built the kernel's crate",
                [format!("it is {}, and that was {wanted}", rustc.version)],
                remedy,
            )),
            _ => Ok(()),
        })?;

        let settings = toolchain.settings()?;
        let mut arguments =
            self.write_config(Runtime::KernelCrate, &kdir, Some(&toolchain), settings)?;
        arguments.push("modules".into());
        probe::kbuild(&self.stage, &arguments).map_err(|evidence| {
            let problem =
                "the module does not build with this kernel's crate (see build/conftest.log)";
            Diagnostic::new(problem, evidence, remedy)
        })?;
        Ok(toolchain.versions())
    }

    fn set_freestanding(&self) -> Result<String, Diagnostic> {
        let kernel = &self.survey.kernel;
        match self
            .survey
            .prebuilt(&Host::new("/"), &self.checkout, self.options)?
        {
            Prebuilt::Suits(object) => {
                let settings = vec![("prebuilt", make_word(&object)?.into())];
                self.write_config(Runtime::Freestanding, &kernel.dir, None, settings)?;
                Ok("only the C compiler, because the Rust object is prebuilt".into())
            }
            Prebuilt::NotOffered => self.set_compiled(),
            Prebuilt::Unsuited(reason) => match self.set_compiled() {
                Ok(toolchain) => Ok(format!("{toolchain}, because {reason}")),
                Err(mut refusal) => {
                    refusal.summary = format!(
                        "kernel {} needs the Rust compiled for it: {}",
                        kernel.release, refusal.summary
                    );
                    refusal.evidence.insert(0, reason);
                    Err(refusal)
                }
            },
        }
    }

    /// The freestanding runtime, from its source.
    fn set_compiled(&self) -> Result<String, Diagnostic> {
        let kernel = &self.survey.kernel;
        let toolchain = freestanding::find_toolchain(self.options)?;
        let arch = kernel.arch().unwrap_or_default();
        let settings = freestanding::prepare(&self.stage, &toolchain, arch)?;
        self.write_config(
            Runtime::Freestanding,
            &kernel.dir,
            Some(&toolchain),
            settings,
        )?;
        Ok(toolchain.versions())
    }

    /// Writes `config.mk`, and returns the arguments that start Kbuild on it.
    fn write_config(
        &self,
        runtime: Runtime,
        kdir: &Path,
        toolchain: Option<&Toolchain>,
        mut settings: Vec<Setting>,
    ) -> Result<Vec<String>, Diagnostic> {
        let Survey {
            kernel,
            gpu_driver,
            plan,
            ..
        } = self.survey;
        // modpost reads the kernel's own exports by itself, and would object to a repeat.
        let ofed = plan
            .peer_core()
            .filter(|core| core.origin != Origin::Kernel);
        let ofed = ofed.into_iter().flat_map(|core| &core.exports);
        let is_unversioned = gpu_driver.lacks_versions();
        let imports = gpu_driver
            .exports
            .iter()
            .filter(|_| !is_unversioned)
            .chain(ofed);
        let symvers: String = imports.map(|export| export.to_string() + "\n").collect();
        let symvers = self.stage.write("imports.symvers", &symvers)?;

        let mut arguments = vec![
            format!("-C{}", make_word(kdir)?),
            format!("M={}", make_word(&self.stage.dir)?),
            format!("KBUILD_EXTRA_SYMBOLS={}", make_word(&symvers)?),
            match toolchain {
                Some(toolchain) => format!("RUSTC={}", make_word(&toolchain.rustc.path)?),
                None => probe::NO_RUSTC.into(),
            },
        ];
        arguments.extend(kernel.toolchain());
        // modpost then records no version for nv-p2p. `conftest check` still finds a missing
        // import.
        arguments.extend(is_unversioned.then(|| "KBUILD_MODPOST_WARN=1".into()));
        if kdir != kernel.dir {
            // Debian's Makefile would lead back to the headers that lack the metadata.
            arguments.push(format!("KBUILD_OUTPUT={}", make_word(kdir)?));
        }

        settings.extend([
            ("kbuild", arguments.join(" ")),
            ("name", self.name.into()),
            ("inputs", self.survey.inputs(self.options)),
            ("providers", self.survey.providers(&Host::new("/"))),
            ("features", self.features.names()),
            ("header_dirs", make_words(&self.survey.header_dirs)?),
        ]);
        self.stage
            .write_config(runtime, plan.backend(), &settings)?;
        Ok(arguments)
    }
}
