// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The make variables, by which a user overrides discovery.

use crate::Diagnostic;
use std::ffi::OsString;
use std::path::{self, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    PeerMemory,
    DmaBuf,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::PeerMemory => "peer-memory",
            Self::DmaBuf => "dma-buf",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runtime {
    KernelCrate,
    Freestanding,
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::KernelCrate => "kernel-crate",
            Self::Freestanding => "freestanding",
        }
    }
}

/// `None` leaves a choice to conftest.
#[derive(Debug)]
pub struct Options {
    pub kver: Option<String>,
    pub kdir: Option<PathBuf>,
    pub nvidia_src: Option<PathBuf>,
    pub nvidia_ko: Option<PathBuf>,
    pub ofed_dir: Option<PathBuf>,
    pub backend: Option<Backend>,
    pub runtime: Option<Runtime>,
    pub drop_in: bool,
    pub rustc: Option<PathBuf>,
    pub bindgen: Option<PathBuf>,
    /// Where `make crate-metadata` leaves a directory for each kernel.
    pub crate_cache: Option<PathBuf>,
    /// The module is for this very host, so only installed modules count as providers.
    pub for_installation: bool,
}

impl Options {
    /// Reads each variable through `lookup`. An empty one counts as unset.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, Diagnostic> {
        let value = |name: &str| lookup(name).filter(|value| !value.is_empty());
        // Kbuild changes directory, so nothing may stay relative.
        let absolute = |value: OsString| path::absolute(&value).unwrap_or_else(|_| value.into());
        let path = |name: &str| value(name).map(absolute);
        let program = |name: &str| match value(name)? {
            value if value.as_encoded_bytes().contains(&b'/') => Some(absolute(value)),
            value => Some(value.into()),
        };

        let backends = [
            ("auto", None),
            (Backend::PeerMemory.name(), Some(Backend::PeerMemory)),
            (Backend::DmaBuf.name(), Some(Backend::DmaBuf)),
        ];
        let runtimes = [
            ("auto", None),
            (Runtime::KernelCrate.name(), Some(Runtime::KernelCrate)),
            (Runtime::Freestanding.name(), Some(Runtime::Freestanding)),
        ];
        Ok(Self {
            kver: value("KVER").map(|value| value.to_string_lossy().into_owned()),
            kdir: path("KDIR"),
            nvidia_src: path("NVIDIA_SRC"),
            nvidia_ko: path("NVIDIA_KO"),
            ofed_dir: path("OFED_DIR"),
            backend: choose("BACKEND", value("BACKEND"), backends)?,
            runtime: choose("RUNTIME", value("RUNTIME"), runtimes)?,
            drop_in: choose("DROP_IN", value("DROP_IN"), [("yes", true), ("no", false)])?,
            rustc: program("RUSTC"),
            bindgen: program("BINDGEN"),
            crate_cache: path("CRATE_CACHE"),
            for_installation: value("RS_PEERMEM_FOR_INSTALLATION").is_some(),
        })
    }

    /// The Rust is then compiled with that tool, even if there is a prebuilt object.
    pub fn names_a_rust_tool(&self) -> bool {
        self.rustc.is_some() || self.bindgen.is_some()
    }
}

/// The meaning of `value` among `choices`, of which the first is the default.
pub(crate) fn choose<T: Copy, const N: usize>(
    name: &str,
    value: Option<OsString>,
    choices: [(&str, T); N],
) -> Result<T, Diagnostic> {
    let given = value.as_ref().map(|it| canonical(&it.to_string_lossy()));
    let found = choices
        .iter()
        .find(|(word, _)| given.as_ref().is_none_or(|given| *given == canonical(word)));
    found.map(|(_, meaning)| *meaning).ok_or_else(|| {
        Diagnostic::new(
            format!("{name} has an unknown value"),
            [format!("{name} is {:?}", value.unwrap_or_default())],
            format!("use one of: {}", choices.map(|(word, _)| word).join(", ")),
        )
    })
}

/// One spelling for all that mean the same: any case, any separator, and the usual booleans.
fn canonical(word: &str) -> String {
    match yes_or_no(word) {
        Some(true) => "yes".into(),
        Some(false) => "no".into(),
        None => word.to_lowercase().replace(['-', '_', ' '], ""),
    }
}

/// `None` for a word that is neither.
pub fn yes_or_no(word: &str) -> Option<bool> {
    match &*word.trim().to_lowercase() {
        "y" | "yes" | "true" | "on" | "1" => Some(true),
        "n" | "no" | "false" | "off" | "0" => Some(false),
        _ => None,
    }
}
