// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The directory in which Kbuild works: links to the source, and what conftest decided.
//!
//! Kbuild writes beside its sources, so building in place would litter the checkout.

use rs_peermem_host::module_source::SOURCES;
use rs_peermem_host::options::{Backend, Runtime};
use rs_peermem_host::Diagnostic;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// A variable of `config.mk`, less its `rs_`, and its value.
pub(crate) type Setting = (&'static str, String);

pub(crate) struct Stage {
    pub(crate) dir: PathBuf,
}

impl Stage {
    /// Makes or refreshes `dir`, and keeps what was built there.
    pub(crate) fn new(checkout: &Path, dir: &Path) -> Result<Self, Diagnostic> {
        let checkout = checkout
            .canonicalize()
            .map_err(Diagnostic::io("open", checkout))?;
        fs::create_dir_all(dir).map_err(Diagnostic::io("create", dir))?;
        let dir = dir.canonicalize().map_err(Diagnostic::io("open", dir))?;

        let old = WalkDir::new(&dir).min_depth(1).into_iter().flatten();
        for link in old.filter(walkdir::DirEntry::path_is_symlink) {
            fs::remove_file(link.path()).map_err(Diagnostic::io("remove", link.path()))?;
        }
        for source in SOURCES.map(|source| checkout.join(source)) {
            for entry in WalkDir::new(&source) {
                let entry = entry.map_err(|error| Diagnostic::io("read", &source)(error.into()))?;
                let path = entry.path();
                let twin = dir.join(path.strip_prefix(&checkout).unwrap_or(path));
                let made = if path.is_dir() {
                    fs::create_dir_all(&twin)
                } else {
                    symlink(path, &twin)
                };
                made.map_err(Diagnostic::io("create", &twin))?;
            }
        }
        Ok(Self { dir })
    }

    /// Leaves an unchanged file alone, so that make rebuilds nothing.
    pub(crate) fn write(&self, name: &str, content: &str) -> Result<PathBuf, Diagnostic> {
        let path = self.dir.join(name);
        if !fs::read(&path).is_ok_and(|old| old == content.as_bytes()) {
            fs::write(&path, content).map_err(Diagnostic::io("write", &path))?;
        }
        Ok(path)
    }

    pub(crate) fn write_config(
        &self,
        runtime: Runtime,
        backend: Backend,
        settings: &[Setting],
    ) -> Result<(), Diagnostic> {
        let always = [
            ("version", env!("CARGO_PKG_VERSION").into()),
            ("backend", backend.name().replace('-', "_")),
            ("runtime", runtime.name().into()),
        ];
        let lines = always.iter().chain(settings);
        let lines: String = lines
            .map(|(key, value)| ["rs_", key, " := ", value, "\n"].concat())
            .collect();
        self.write("config.mk", &format!("# Written by conftest.\n{lines}"))
            .map(drop)
    }
}

/// `path` as text, if make and the shell will take it for one plain word. Kbuild quotes nothing.
pub(crate) fn make_word(path: &Path) -> Result<&str, Diagnostic> {
    let is_plain = |c: char| c.is_alphanumeric() || "+-./@_~".contains(c);
    path.to_str()
        .filter(|text| text.chars().all(is_plain))
        .ok_or_else(|| {
            Diagnostic::new(
                "Kbuild cannot work with a path that has spaces or punctuation in it",
                [format!("the path is {path:?}")],
                "move it to a path of only letters, digits and +-./@_~",
            )
        })
}

pub(crate) fn make_words(paths: &[PathBuf]) -> Result<String, Diagnostic> {
    let words: Result<Vec<&str>, _> = paths.iter().map(|path| make_word(path)).collect();
    Ok(words?.join(" "))
}
