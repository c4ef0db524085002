// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The environment's say. It is read at each failed registration, and at no other time.

use std::io::{self, Write};
use std::{env, fmt};

/// Who makes the dma-buf.
#[derive(Clone, Copy)]
pub enum Route {
    Cuda,
    Module,
}

impl Route {
    /// Those to try, in order.
    pub fn allowed() -> Result<&'static [Self], String> {
        let value = env::var_os("RS_PEERMEM_ROUTE").unwrap_or_default();
        match value.to_str() {
            Some("" | "auto") => Ok(&[Self::Cuda, Self::Module]),
            Some("cuda") => Ok(&[Self::Cuda]),
            Some("module") => Ok(&[Self::Module]),
            _ => Err(format!(
                "RS_PEERMEM_ROUTE is {value:?}; set it to auto, cuda or module"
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

/// Says `line` if `RS_PEERMEM_LOG` asks for it.
pub fn log(line: fmt::Arguments<'_>) {
    if env::var_os("RS_PEERMEM_LOG").is_some_and(|value| !value.is_empty() && value != "0") {
        say(line);
    }
}

/// In one write, so that the lines of threads and ranks do not mix.
pub fn say(line: fmt::Arguments<'_>) {
    let line = format!("rs_peermem[{}]: {line}\n", std::process::id());
    let _ = io::stderr().write_all(line.as_bytes());
}
