// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds a rustc and a bindgen that work.

use crate::stage::{make_word, Setting};
use rs_peermem_host::distro::{Distro, RustTool};
use rs_peermem_host::options::Options;
use rs_peermem_host::rust_tools::{candidates, is_too_old};
use rs_peermem_host::trust::Trust;
use rs_peermem_host::{Diagnostic, Host};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// bindgen's flags have changed. The first of these that it takes are the ones for it.
const BINDGEN_FLAGS: [&str; 3] = [
    "--formatter=none --rust-target=1.82",
    "--formatter=none",
    "--no-rustfmt-bindings --size_t-is-usize",
];

pub(crate) struct Rustc {
    pub(crate) path: PathBuf,
    /// As `rustc --version` prints it.
    pub(crate) version: String,
    pub(crate) sysroot: PathBuf,
}

pub(crate) struct Toolchain {
    pub(crate) rustc: Rustc,
    bindgen: Bindgen,
}

struct Bindgen {
    path: PathBuf,
    version: String,
    flags: &'static str,
}

impl Toolchain {
    /// Takes the first rustc that `suits`. For an installation, nothing is run before it has been
    /// checked that only root can change it.
    pub(crate) fn find(
        options: &Options,
        suits: impl Fn(&Rustc) -> Result<(), Diagnostic>,
    ) -> Result<Self, Diagnostic> {
        let (host, path) = (&Host::new("/"), env::var_os("PATH").unwrap_or_default());
        let trust = options.for_installation.then_some(Trust { host, owner: 0 });
        let compilers = candidates(host, &path, "rustc", options.rustc.as_deref());
        let rustc = first_that_works(compilers, |file| {
            let rustc = Rustc::probe(file, trust.as_ref())?;
            suits(&rustc).map(|()| rustc)
        })?;
        let bindgens = candidates(host, &path, "bindgen", options.bindgen.as_deref());
        let bindgen = first_that_works(bindgens, |file| Bindgen::probe(file, trust.as_ref()))?;
        Ok(Self { rustc, bindgen })
    }

    pub(crate) fn versions(&self) -> String {
        let rustc = self.rustc.version.split(" (").next().unwrap_or_default();
        format!("{rustc}, {}", self.bindgen.version)
    }

    pub(crate) fn settings(&self) -> Result<Vec<Setting>, Diagnostic> {
        Ok(vec![
            ("rustc", make_word(&self.rustc.path)?.into()),
            ("bindgen", make_word(&self.bindgen.path)?.into()),
            ("bindgen_flags", self.bindgen.flags.into()),
            // Only so that a new toolchain changes config.mk, and so rebuilds all.
            ("toolchain", self.versions()),
        ])
    }
}

/// If none works, the refusal is that of the first, with a line on each of the others.
fn first_that_works<T>(
    files: Vec<PathBuf>,
    probe: impl Fn(&Path) -> Result<T, Diagnostic>,
) -> Result<T, Diagnostic> {
    let mut first: Option<Diagnostic> = None;
    for file in files {
        match (probe(&file), &mut first) {
            (Ok(found), _) => return Ok(found),
            (Err(refusal), None) => first = Some(refusal),
            (Err(refusal), Some(first)) => {
                let line = format!("also tried {}: {}", file.display(), refusal.summary);
                first.evidence.push(line);
            }
        }
    }
    Err(first.expect("there is always a candidate"))
}

impl Rustc {
    fn probe(path: &Path, trust: Option<&Trust<'_>>) -> Result<Self, Diagnostic> {
        trust.map_or(Ok(()), |trust| trust.check_rustc(path))?;
        let cannot_run = |evidence| no_rustc("cannot run rustc", evidence);
        let version = ask(path, &["--version"]).map_err(cannot_run)?;
        if is_too_old(&version) {
            let evidence = format!("{} is {version}", path.display());
            return Err(no_rustc("rustc is too old", evidence));
        }
        let sysroot = PathBuf::from(ask(path, &["--print=sysroot"]).map_err(cannot_run)?);
        trust.map_or(Ok(()), |trust| trust.check_sysroot(&sysroot))?;
        Ok(Self {
            path: path.to_owned(),
            version,
            sysroot,
        })
    }
}

impl Bindgen {
    fn probe(path: &Path, trust: Option<&Trust<'_>>) -> Result<Self, Diagnostic> {
        trust.map_or(Ok(()), |trust| trust.check("bindgen", path))?;
        let version = ask(path, &["--version"])
            .map_err(|evidence| no_bindgen("cannot run bindgen", vec![evidence]))?;

        let mut evidence = Vec::new();
        for flags in BINDGEN_FLAGS {
            let trial = format!("{flags} --allowlist-type=none /dev/null -- -xc");
            match ask(path, &trial.split(' ').collect::<Vec<_>>()) {
                Ok(_) => {
                    return Ok(Self {
                        path: path.to_owned(),
                        version,
                        flags,
                    })
                }
                Err(reason) => evidence.extend(reason.lines().next().map(String::from)),
            }
        }
        evidence.dedup();
        let problem = format!("{version} cannot make the bindings");
        Err(no_bindgen(&problem, evidence))
    }
}

fn no_rustc(summary: &str, evidence: String) -> Diagnostic {
    let distro = Distro::of(&Host::new("/"));
    let advice = "set RUSTC, or install rustc and rust-src, 1.85 or later";
    Diagnostic::new(summary, [evidence], advice)
        .step(distro.install_rust_tool(RustTool::Rustc))
        .step(distro.install_rust_tool(RustTool::CoreSource))
}

fn no_bindgen(summary: &str, evidence: Vec<String>) -> Diagnostic {
    let advice = "set BINDGEN, or install bindgen 0.60 or later, and libclang";
    Diagnostic::new(summary, evidence, advice)
        .step(Distro::of(&Host::new("/")).install_rust_tool(RustTool::Bindgen))
}

/// What `program` prints, or why it did not.
pub(crate) fn ask(program: &Path, arguments: &[&str]) -> Result<String, String> {
    let blame = |reason: &str| format!("{}: {}", program.display(), reason.trim());
    let output = Command::new(program)
        .args(arguments)
        .env("RUSTC_BOOTSTRAP", "1")
        .output()
        .map_err(|error| blame(&error.to_string()))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(blame(&format!("{} {stderr}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
