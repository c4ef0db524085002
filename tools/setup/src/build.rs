// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The build that DKMS runs, and what must hold before it does.

use crate::command::{self, PATH};
use crate::trust::Trust;
use conftest::{Host, Options, Refusal, Settings, Survey, Toolchain, SETTINGS_FILE};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, thread};

/// The settings, if only root can have written them.
pub fn settings(host: &Host) -> Result<Settings, Refusal> {
    Trust { host, owner: 0 }.check("the settings", Path::new(SETTINGS_FILE))?;
    Settings::of(host)
}

/// Refuses a toolchain that is missing, or anything that the build would run or compile and
/// another user could change. Nothing is run before it has been checked.
pub fn check_tools(host: &Host, survey: &Survey, options: &mut Options) -> Result<(), Refusal> {
    let trust = Trust { host, owner: 0 };
    for program in ["make".into()].into_iter().chain(survey.kernel.programs()) {
        trust.check(&program, &locate(host, Path::new(&program)))?;
    }
    options.rustc = locate(host, &options.rustc);
    options.bindgen = locate(host, &options.bindgen);
    trust.check_rustc(&options.rustc)?;
    trust.check("bindgen", &options.bindgen)?;
    // A compiler loads the libraries that lie beside it. Those in /usr are the system's.
    let check_libraries = |prefix: &Path| match prefix == Path::new("/usr") {
        true => Ok(()),
        false => trust.check_tree("the compiler's libraries", &prefix.join("lib")),
    };
    let real = host.resolve(&options.rustc).unwrap_or_default();
    real.ancestors().nth(2).map_or(Ok(()), check_libraries)?;

    // Debian keeps most of them in a second directory.
    for dir in [
        survey.kernel.dir.clone(),
        survey.kernel.dir.with_file_name("source"),
    ] {
        trust.check_tree("the kernel's headers", &dir)?;
    }
    for dir in &survey.header_dirs {
        trust.check_tree("the GPU driver's headers", dir)?;
    }
    for file in survey.export_files() {
        trust.check("a provider's exports", &file)?;
    }
    if let Some(cache) = &options.crate_cache {
        trust.check_tree("the crate's metadata", &cache.join(&survey.kernel.release))?;
    }

    Toolchain::probe(options)?;
    let sysroot = conftest::sysroot(&options.rustc)?;
    check_libraries(&sysroot)?;
    if survey.kernel_crate_dir(host, options).is_err() {
        conftest::core_source(host, &sysroot)?;
    }
    trust.check_tree(
        "Rust's source",
        &sysroot.join("lib/rustlib/src/rust/library"),
    )
}

/// A bare name is looked for where the build will look. If it is not there, it stays one that
/// nobody can plant.
fn locate(host: &Host, program: &Path) -> PathBuf {
    let mut places = env::split_paths(PATH).map(|dir| dir.join(program));
    let found = places.find(|path| host.is_file(path));
    found.unwrap_or_else(|| Path::new("/usr/bin").join(program))
}

/// Becomes `make`, in the copy of the source that DKMS has made, and in an environment that has
/// nothing but the settings.
pub fn run(host: &Host, release: &str, kdir: &str) -> Result<(), Refusal> {
    let mut variables = settings(host)?.variables(release);
    variables.entry("KDIR".into()).or_insert(kdir.into());
    let mut options = Options::from_variables(|name| variables.get(name).map(Into::into))?;
    check_tools(host, &Survey::of(host, &options)?, &mut options)?;

    let this = env::current_exe().map_err(Refusal::io("find", Path::new("/proc/self/exe")))?;
    let jobs = format!(
        "-j{}",
        thread::available_parallelism().map_or(1, usize::from)
    );
    let error = command::new("make", &[&jobs])
        .env_clear()
        .envs(variables)
        .env("PATH", PATH)
        .env("CONFTEST", this.with_file_name("conftest"))
        .exec();
    Err(Refusal::new(
        "cannot run make",
        [error.to_string()],
        "install make",
    ))
}
