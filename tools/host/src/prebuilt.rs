// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether a build can use one of the Rust objects that an installed source carries.

use crate::kernel::Kernel;
use crate::module_source::checksum;
use crate::options::{Backend, Options};
use crate::{Diagnostic, Host};
use std::path::{Path, PathBuf};

/// Holds the Rust objects, in an installed source. A clone has none.
pub const PREBUILT_DIR: &str = "prebuilt";

/// Holds the checksum of the source that the objects beside it were compiled from.
pub const SOURCE_CHECKSUM: &str = "source.crc";

/// All that one object differs from another by.
#[derive(Clone, Copy)]
pub struct ObjectKind<'a> {
    pub arch: &'a str,
    pub backend: Backend,
    pub is_tegra: bool,
}

impl ObjectKind<'_> {
    /// Tools that tidy a source tree delete files that end in `.o`.
    pub fn file_name(self) -> String {
        let tegra = if self.is_tegra { "-jetson" } else { "" };
        format!("{}-{}{tegra}.o_shipped", self.arch, self.backend.name())
    }
}

/// Whether a build can use a prebuilt object.
#[derive(Debug, PartialEq)]
pub enum Prebuilt {
    Suits(PathBuf),
    /// With the reason.
    Unsuited(String),
    /// The source has none, or the user has named the tools to compile it with.
    NotOffered,
}

impl Prebuilt {
    pub(crate) fn is_offered(host: &Host, source: &Path, options: &Options) -> bool {
        host.is_dir(source.join(PREBUILT_DIR)) && !options.names_a_rust_tool()
    }

    pub fn find(
        host: &Host,
        source: &Path,
        kernel: &Kernel,
        (backend, is_tegra): (Backend, bool),
        options: &Options,
    ) -> Result<Self, Diagnostic> {
        if !Self::is_offered(host, source, options) {
            return Ok(Self::NotOffered);
        }
        let kind = ObjectKind {
            arch: kernel.arch().unwrap_or_default(),
            backend,
            is_tegra,
        };
        let dir = source.join(PREBUILT_DIR);
        let object = dir.join(kind.file_name());
        let recorded = host.text(dir.join(SOURCE_CHECKSUM)).unwrap_or_default();
        Ok(Self::Unsuited(if kernel.has("KASAN_GENERIC") {
            "the kernel has CONFIG_KASAN_GENERIC, and the prebuilt object is not instrumented"
                .into()
        } else if kernel.value("FUNCTION_PADDING_BYTES") == Some("64") {
            "the kernel has CONFIG_FUNCTION_PADDING_BYTES=64, and the prebuilt object has 16".into()
        } else if recorded != rust_checksum(host, source)? {
            "the Rust source or bindings.h has changed since the prebuilt object was made".into()
        } else if !host.is_file(&object) {
            format!("there is no {}", object.display())
        } else {
            return Ok(Self::Suits(object));
        }))
    }
}

/// The other C files may be patched, as for a new kernel, and the objects still suit them.
pub fn rust_checksum(host: &Host, source: &Path) -> Result<String, Diagnostic> {
    checksum(host, source, |file| {
        let is_rust = file.extension().is_some_and(|it| it == "rs" || it == "mk");
        is_rust || file.ends_with("bindings.h")
    })
}
