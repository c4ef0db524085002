// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The project's own programs and preload library, as `make tools` builds them.

use crate::arch::Arch;
use crate::mirror;
use crate::task::{once, run, step, CACHE};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use xshell::{cmd, Shell};

pub struct Tools {
    arch: Arch,
    /// A checkout in which `make tools` has run.
    pub checkout: PathBuf,
}

impl Tools {
    /// Builds them the first time that they are needed.
    pub fn get(arch: Arch) -> Result<&'static Self> {
        static BUILT: [OnceLock<Tools>; 2] = [const { OnceLock::new() }; 2];
        once(&BUILT[arch as usize], || {
            arch.install_tools()?;
            let checkout = Path::new(CACHE).join(format!("checkouts/tools{}", arch.suffix()));
            let tools = Self { arch, checkout };
            step("Building the tools", || {
                mirror::checkout(&tools.checkout)?;
                tools.make(&["tools"])
            })?;
            Ok(tools)
        })
    }

    /// Runs `make` in the checkout.
    pub fn make(&self, arguments: &[&str]) -> Result<String> {
        let (sh, checkout) = (Shell::new()?, &self.checkout);
        run(self
            .arch
            .cross(cmd!(sh, "make -C {checkout} {arguments...}")))
    }

    pub fn preload(&self) -> PathBuf {
        self.checkout.join("build/tools/librs_peermem_preload.so")
    }
}
