// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tells whether the source has changed since a cell ran.

use crate::task;
use anyhow::Result;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use xshell::{cmd, Shell};

/// Of all but the manual.
pub fn digest() -> Result<String> {
    let sh = Shell::new()?;
    sh.change_dir("/src");
    let skipped = "( -name .git -o -name build -o -name dist -o -name target -o -name README.md \
                   -o -name Documentation ) -prune -o";
    let skipped = skipped.split(' ');
    let sums = task::run(cmd!(sh, "find . {skipped...} -type f -exec cksum").args(["{}", "+"]))?;
    let mut hasher = DefaultHasher::new();
    sums.lines().collect::<BTreeSet<_>>().hash(&mut hasher);
    Ok(format!("{:x}", hasher.finish()))
}
