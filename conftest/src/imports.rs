// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The licence check on a module built beside the proprietary GPU driver.
//!
//! modpost goes by the licence that a module declares. The loader also goes by whom it imports
//! from, and would refuse with no more than "Unknown symbol".

use crate::{symvers, ModuleFile, Refusal};
use std::path::Path;

/// Refuses `module` if it imports a GPL-only symbol of the kernel whose headers are `kdir`.
pub fn check_imports(module: &Path, kdir: &Path) -> Result<(), Refusal> {
    let imports = ModuleFile::read(module)
        .map_err(Refusal::io("read", module))?
        .imports;
    let exports = symvers::read(kdir).map_err(Refusal::io("read Module.symvers in", kdir))?;
    let offenders: Vec<String> = exports
        .iter()
        .filter(|export| export.gpl_only && imports.contains(&export.symbol))
        .map(|export| format!("it imports {}, which is GPL-only", export.symbol))
        .collect();
    if offenders.is_empty() {
        return Ok(());
    }
    Err(Refusal::new(
        "this kernel would not load the module beside the proprietary GPU driver",
        offenders,
        "install the open GPU driver, or use a kernel without debugging options",
    ))
}
