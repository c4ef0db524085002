// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The build, and what must hold before it runs as root.
//!
//! A module is usually built ahead of DKMS, which then only takes it. So a build that fails neither
//! costs the module that works nor fails a kernel's installation.

use crate::command;
use rs_peermem_host::operators::Operator;
use rs_peermem_host::options::Options;
use rs_peermem_host::rust_tools::{locate, SYSTEM_PATH};
use rs_peermem_host::settings::{Settings, SETTINGS_FILE};
use rs_peermem_host::survey::Survey;
use rs_peermem_host::trust::Trust;
use rs_peermem_host::{Diagnostic, Host};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io, process, thread};

/// Holds the builds that are running, and a module that was built ahead, until the next sync ends.
pub const AHEAD: &str = "/var/cache/rs-peermem-builds";
const MODULE: &str = "rs_peermem.ko";

/// The settings, if only root can have written them.
pub fn settings(host: &Host) -> Result<Settings, Diagnostic> {
    Trust { host, owner: 0 }.check("the settings", Path::new(SETTINGS_FILE))?;
    Settings::of(host)
}

/// A build for one kernel.
pub struct Build<'a> {
    host: &'a Host,
    /// All of make's environment that is not fixed.
    variables: BTreeMap<String, String>,
    pub options: Options,
    pub survey: Survey,
}

impl<'a> Build<'a> {
    /// `kdir` is where DKMS has found the headers. The settings can name others.
    pub fn new(
        host: &'a Host,
        settings: &Settings,
        release: &str,
        kdir: Option<&str>,
    ) -> Result<Self, Diagnostic> {
        let mut variables = settings.variables(release);
        if let Some(kdir) = kdir {
            variables.entry("KDIR".into()).or_insert(kdir.into());
        }
        let options = Options::from_variables(|name| variables.get(name).map(Into::into))?;
        Ok(Self {
            host,
            survey: Survey::of(host, &options)?,
            variables,
            options,
        })
    }

    /// Builds in a copy of `source`, and keeps the module for [`Build::in_place`]. Returns its
    /// path.
    pub fn ahead(&self, source: &Path) -> Result<PathBuf, Diagnostic> {
        self.record_driver()?;
        let kept = self.kept_module(source)?;
        if kept.exists() {
            return Ok(kept);
        }
        let dir = Path::new(AHEAD).join(process::id().to_string());
        let built = copy_tree(source, &dir)
            .and_then(|()| self.make(&dir, &["--silent"]))
            .and_then(|()| keep(&dir.join(MODULE), &kept).map_err(Diagnostic::io("write", &kept)));
        let _ = fs::remove_dir_all(dir);
        built.map(|()| kept)
    }

    /// Leaves the module in the current directory, which is DKMS's copy of the source.
    pub fn in_place(&self) -> Result<(), Diagnostic> {
        let here = &env::current_dir().map_err(Diagnostic::io("find", Path::new(".")))?;
        let kept = self.kept_module(here)?;
        if fs::copy(&kept, MODULE).is_err() {
            return self.make(here, &[]);
        }
        println!("Took {}, which was built from this source", kept.display());
        Ok(())
    }

    /// A driver pod that restarts has no `nvidia.ko`, and so no symbol versions to read.
    fn record_driver(&self) -> Result<(), Diagnostic> {
        let driver = &self.survey.gpu_driver;
        if !driver.module.starts_with(Operator::Gpu.root()) {
            return Ok(());
        }
        let dir = driver.record_dir(&self.survey.kernel.release);
        let (draft, file) = (dir.join("draft"), dir.join("Module.symvers"));
        self.trust().check("the driver's exports", &draft)?;
        let lines = driver
            .exports
            .iter()
            .map(|export| export.to_string() + "\n");
        fs::create_dir_all(&dir)
            .and_then(|()| fs::write(&draft, lines.collect::<String>()))
            .and_then(|()| fs::rename(&draft, &file))
            .map_err(Diagnostic::io("write", &file))
    }

    /// The name differs for a source that DKMS has patched.
    fn kept_module(&self, source: &Path) -> Result<PathBuf, Diagnostic> {
        let inputs = self.survey.inputs(&self.options);
        let checksum = rs_peermem_host::module_source::checksum(self.host, source, |_| true)?;
        let path = Path::new(AHEAD).join(format!("{inputs}-{checksum}.ko"));
        self.trust().check("a built module", &path)?;
        Ok(path)
    }

    fn make(&self, dir: &Path, flags: &[&str]) -> Result<(), Diagnostic> {
        self.check_inputs()?;
        let (backend, release) = (self.survey.plan.backend(), &self.survey.kernel.release);
        eprintln!(
            "rs_peermem: building the {} backend for kernel {release}",
            backend.name()
        );
        let this =
            env::current_exe().map_err(Diagnostic::io("find", Path::new("/proc/self/exe")))?;
        let jobs = thread::available_parallelism().map_or(1, usize::from);
        let status = command::new("make", flags)
            .arg(format!("-j{jobs}"))
            // Kbuild overrides a `CC` that is only in the environment.
            .args(
                self.variables
                    .get("CC")
                    .map(|compiler| format!("CC={compiler}")),
            )
            .current_dir(dir)
            .env_clear()
            .envs(&self.variables)
            .env("PATH", self.search_path())
            .env("CONFTEST", this.with_file_name("conftest"))
            // A kernel's hook may have debconf on its standard output.
            .stdout(io::stderr())
            .status()
            .map_err(|error| {
                Diagnostic::new("cannot run make", [error.to_string()], "install make")
            })?;
        let remedy = "fix the error above, and run this again";
        let failure = || Diagnostic::new("the module does not build", [], remedy);
        status.success().then_some(()).ok_or_else(failure)
    }

    /// Where the C compiler and its binutils are, if they are not the system's.
    fn toolchain_dir(&self) -> Option<PathBuf> {
        let dir = match self.variables.get("CC") {
            Some(compiler) => Path::new(compiler).parent().map(Into::into),
            None => self.survey.kernel.gcc_toolset(self.host),
        };
        dir.filter(|dir| {
            dir.is_absolute() && env::split_paths(SYSTEM_PATH).all(|known| known != *dir)
        })
    }

    fn search_path(&self) -> String {
        self.toolchain_dir().map_or(SYSTEM_PATH.into(), |dir| {
            format!("{}:{SYSTEM_PATH}", dir.display())
        })
    }

    /// Refuses anything that the build would run or compile, and that another user could change.
    /// conftest checks rustc and bindgen, if it needs them.
    fn check_inputs(&self) -> Result<(), Diagnostic> {
        let (trust, kernel) = (self.trust(), &self.survey.kernel);
        if let Some(dir) = self.toolchain_dir() {
            trust.check_c_toolchain(&dir)?;
        }
        let given = self.variables.get("CC").cloned();
        for program in ["make".into()]
            .into_iter()
            .chain(given)
            .chain(kernel.programs())
        {
            let file = locate(self.host, self.search_path().as_ref(), program.as_ref());
            trust.check(&program, &file)?;
        }
        // Debian keeps most of them in a second directory.
        for dir in [kernel.dir.clone(), kernel.dir.with_file_name("source")] {
            trust.check_tree("the kernel's headers", &dir)?;
        }
        for dir in &self.survey.header_dirs {
            trust.check_tree("the GPU driver's headers", dir)?;
        }
        for file in self.survey.export_files() {
            trust.check("a provider's exports", &file)?;
        }
        self.options.crate_cache.iter().try_for_each(|cache| {
            trust.check_tree("the crate's metadata", &cache.join(&kernel.release))
        })
    }

    fn trust(&self) -> Trust<'a> {
        Trust {
            host: self.host,
            owner: 0,
        }
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<(), Diagnostic> {
    let script = r#"rm -rf "$1"; mkdir -p "$1"; cp -R "$0/." "$1""#;
    let (from, to) = (from.to_string_lossy(), to.to_string_lossy());
    let copied = command::run("sh", &["-ec", script, &from, &to]);
    copied.map(drop).map_err(|evidence| {
        let problem = format!("cannot copy {from} to {to}");
        Diagnostic::new(problem, evidence, "check the free space there")
    })
}

/// Leaves the builds that are running, and the drivers' exports.
pub fn discard_kept_module() -> io::Result<()> {
    for entry in fs::read_dir(AHEAD)? {
        let path = entry?.path();
        if path.is_file() {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn keep(module: &Path, kept: &Path) -> io::Result<()> {
    discard_kept_module()?;
    fs::rename(module, kept)
}
