// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writable copies of the repository, which keep what was built in them.

use anyhow::Result;
use check::command::run;
use std::collections::BTreeSet;
use std::path::Path;
use xshell::{cmd, Shell};

/// Makes `to` the same as the repository, but for what `make` has written there.
pub fn checkout(to: &Path) -> Result<()> {
    mirror_checkout("/src".as_ref(), to)
}

/// Makes `to` a copy of a directory of the repository that is built in place.
pub fn for_building(from: &str, to: &Path) -> Result<()> {
    mirror_for_building(&Path::new("/src").join(from), to)
}

fn mirror_checkout(from: &Path, to: &Path) -> Result<()> {
    let sh = Shell::new()?;
    sh.create_dir(to)?;
    run(cmd!(
        sh,
        "rsync -rlpt --delete --exclude=/.git --exclude-from={from}/.gitignore {from}/ {to}/"
    ))
    .map(drop)
}

/// Products cannot be told from sources there, so the copy starts afresh when a source has left.
fn mirror_for_building(from: &Path, to: &Path) -> Result<()> {
    let (sh, record) = (Shell::new()?, to.join(".sources"));
    let sources = run(cmd!(sh, "find {from} -printf %P\\n"))?;
    let now: BTreeSet<&str> = sources.lines().collect();
    let before = sh.read_file(&record);
    if !before.is_ok_and(|before| before.lines().all(|file| now.contains(file))) {
        sh.remove_path(to)?;
    }
    sh.write_file(record, &sources)?;
    run(cmd!(sh, "rsync -rlpt {from}/ {to}/")).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warm_copy_loses_a_file_that_has_left() -> Result<()> {
        for mirror in [mirror_checkout, mirror_for_building] {
            let sh = Shell::new()?;
            let dir = sh.create_temp_dir()?;
            let [from, to] = ["from", "to"].map(|name| dir.path().join(name));
            sh.write_file(from.join(".gitignore"), "/build/")?;
            sh.write_file(from.join("rust/kept.rs"), "")?;
            sh.write_file(from.join("rust/old.rs"), "")?;
            mirror(&from, &to)?;
            sh.write_file(to.join("build/product"), "")?;
            mirror(&from, &to)?;
            assert!(to.join("build/product").exists(), "a product was lost");

            sh.remove_path(from.join("rust/old.rs"))?;
            mirror(&from, &to)?;
            let left = sh.read_dir(to.join("rust"))?;
            assert!(
                left == [to.join("rust/kept.rs")],
                "these are left: {left:?}"
            );
        }
        Ok(())
    }
}
