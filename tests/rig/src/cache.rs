// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps what the rig fetches and builds. Of the threads and processes that ask for one thing at
//! once, the first makes it and the others wait.

use anyhow::Result;
use check::command::step;
use rustix::fs::{flock, FlockOperation};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;
use xshell::Shell;

pub const CACHE: &str = "/cache";

/// A path in the cache as the user, who is outside the chroot, would reach it.
pub fn outside(path: &Path) -> String {
    let cache = std::env::var("RIG_CACHE").unwrap_or_default();
    path.display()
        .to_string()
        .replacen(CACHE, &format!("{cache}/work"), 1)
}

/// Waits for the lock `name`, which is held until the file is closed.
pub fn lock(name: &str) -> Result<File> {
    let dir = Path::new(CACHE).join("locks");
    fs::create_dir_all(&dir)?;
    let file = File::create(dir.join(name.replace('/', "-")))?;
    flock(&file, FlockOperation::LockExclusive)?;
    Ok(file)
}

/// The directory `name` in the cache, for what does not depend on the repository. `fill` gets a
/// shell in the empty directory, unless an earlier run has finished filling it.
pub fn cached(name: &str, title: &str, fill: impl FnOnce(&Shell) -> Result<()>) -> Result<PathBuf> {
    unless_stamped(name, title, "", |sh| {
        sh.remove_path(sh.current_dir())?;
        sh.create_dir(sh.current_dir())?;
        fill(sh)
    })
}

/// The directory `name` in the cache, for what is built from `sources`. `update` gets a shell there
/// if they have changed, or the rig itself has. The directory keeps what it held.
pub fn updated(
    name: &str,
    title: &str,
    sources: &[&str],
    update: impl FnOnce(&Shell) -> Result<()>,
) -> Result<PathBuf> {
    let stamp = digest(&[sources, &["tests/rig"]].concat())?;
    unless_stamped(name, title, &stamp, update)
}

fn unless_stamped(
    name: &str,
    title: &str,
    stamp: &str,
    work: impl FnOnce(&Shell) -> Result<()>,
) -> Result<PathBuf> {
    let (sh, dir) = (Shell::new()?, Path::new(CACHE).join(name));
    let stamp_file = dir.join(".complete");
    let _lock = lock(name)?;
    if sh.read_file(&stamp_file).ok().as_deref() != Some(stamp) {
        sh.remove_path(&stamp_file)?;
        sh.change_dir(sh.create_dir(&dir)?);
        step(title, || work(&sh))?;
        sh.write_file(stamp_file, stamp)?;
    }
    Ok(dir)
}

/// Changes when any file under `paths` does. They are absolute, or else in the repository, where
/// `scripts/chroot` sees to it that a file's time changes with its content and not otherwise.
pub fn digest(paths: &[impl AsRef<Path>]) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    for path in paths {
        let entries = WalkDir::new(Path::new("/src").join(path)).sort_by_file_name();
        for entry in entries
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".git")
        {
            let entry = entry?;
            let file = entry.metadata()?;
            if !file.is_dir() {
                (entry.path(), file.mode(), file.len(), file.modified()?).hash(&mut hasher);
            }
        }
    }
    Ok(format!("{:x}", hasher.finish()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::UNIX_EPOCH;

    #[test]
    fn a_digest_changes_when_a_file_comes_changes_or_goes() -> Result<()> {
        let dir = Shell::new()?.create_temp_dir()?;
        let (file, now) = (dir.path().join("file"), || digest(&[dir.path()]));
        let without = now()?;
        fs::write(&file, "")?;
        let with = now()?;
        assert!(with != without && with == now()?);
        File::open(&file)?.set_modified(UNIX_EPOCH)?;
        assert_ne!(now()?, with);
        fs::remove_file(&file)?;
        assert_eq!(now()?, without);
        Ok(())
    }
}
