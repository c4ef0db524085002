// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The environment variables. They are read at each failed registration, and at no other time.

use rs_peermem_host::options::yes_or_no;
use std::env;

/// Who makes the dma-buf.
#[derive(Clone, Copy, PartialEq)]
pub enum Exporter {
    Cuda,
    Module,
}

impl Exporter {
    /// Those to try, in order.
    pub fn allowed() -> Result<&'static [Self], String> {
        match word("RS_PEERMEM_ROUTE").as_str() {
            "" | "auto" => Ok(&[Self::Cuda, Self::Module]),
            "cuda" => Ok(&[Self::Cuda]),
            "module" => Ok(&[Self::Module]),
            other => Err(format!(
                "RS_PEERMEM_ROUTE is {other:?}; set it to auto, cuda or module"
            )),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Module => "module",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Logging {
    Off,
    SystemLog,
    AlsoStandardError,
}

impl Logging {
    pub fn chosen() -> Self {
        match word("RS_PEERMEM_LOG").as_str() {
            word if yes_or_no(word) == Some(false) => Self::Off,
            "" => Self::SystemLog,
            _ => Self::AlsoStandardError,
        }
    }
}

fn word(name: &str) -> String {
    let value = env::var_os(name).unwrap_or_default();
    value.to_string_lossy().trim().to_lowercase()
}
