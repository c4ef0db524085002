// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps what other users can write out of a build that runs as root, and may then be signed.

use crate::{file_name, Diagnostic, Host};
use std::collections::HashSet;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub struct Trust<'a> {
    pub host: &'a Host,
    /// The one user who is trusted.
    pub owner: u32,
}

impl Trust<'_> {
    /// Refuses `path` if another user could change it, or any directory or link on the way to it.
    /// A path that does not exist passes, if nobody else could make it.
    pub fn check(&self, what: &str, path: &Path) -> Result<(), Diagnostic> {
        let mut flaws = Vec::new();
        let traced = self.host.trace(path, |step, metadata| {
            flaws.extend(
                self.flaw(metadata)
                    .map(|flaw| format!("{} {flaw}", step.display())),
            );
        });
        if !flaws.is_empty() {
            return Err(Diagnostic::new(
                format!("another user could change {what}, {}", path.display()),
                flaws,
                "keep it where only root can write: chown -R root, and chmod -R go-w",
            ));
        }
        match traced {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Diagnostic::io("check", path)(error))
            }
            _ => Ok(()),
        }
    }

    /// The same, for all that is under `dir` too, and under the directories that it links to.
    pub fn check_tree(&self, what: &str, dir: &Path) -> Result<(), Diagnostic> {
        let (mut pending, mut seen) = (vec![dir.to_owned()], HashSet::new());
        while let Some(path) = pending.pop() {
            self.check(what, &path)?;
            let real = self
                .host
                .resolve(&path)
                .ok()
                .filter(|it| self.host.is_dir(it));
            if let Some(dir) = real.filter(|it| seen.insert(it.clone())) {
                pending.extend(self.host.entries(dir));
            }
        }
        Ok(())
    }

    /// The same for a compiler, which may not be rustup's proxy: that runs whichever toolchain
    /// some home directory names.
    pub fn check_rustc(&self, rustc: &Path) -> Result<(), Diagnostic> {
        self.check("the compiler", rustc)?;
        let identity = |path: &Path| self.host.metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let real = self.host.resolve(rustc).unwrap_or_default();
        let is_proxy = file_name(&real) == "rustup"
            || identity(&real)
                .is_some_and(|it| Some(it) == identity(&real.with_file_name("rustup")));
        if is_proxy {
            return Err(Diagnostic::new(
                "rustc is rustup's proxy, which could run any user's toolchain",
                [format!("it is {}", rustc.display())],
                "set RUSTC in /etc/rs-peermem.conf to what `rustup which rustc` prints",
            ));
        }
        real.ancestors()
            .nth(2)
            .map_or(Ok(()), |prefix| self.check_libraries(prefix))
    }

    /// The same for a directory with a C compiler and its binutils, and for what those run.
    pub fn check_c_toolchain(&self, bin: &Path) -> Result<(), Diagnostic> {
        let prefix = bin.parent().unwrap_or(bin);
        self.check_tree("the C compiler", bin)?;
        self.check_tree("the C compiler", &prefix.join("libexec"))?;
        self.check_libraries(prefix)
    }

    /// The same for all that a compiler loads or compiles from its `sysroot`.
    pub fn check_sysroot(&self, sysroot: &Path) -> Result<(), Diagnostic> {
        self.check_libraries(sysroot)?;
        self.check_tree(
            "Rust's source",
            &sysroot.join("lib/rustlib/src/rust/library"),
        )
    }

    /// A compiler loads the libraries that lie beside it. Those in `/usr` are the system's.
    fn check_libraries(&self, prefix: &Path) -> Result<(), Diagnostic> {
        match prefix == Path::new("/usr") {
            true => Ok(()),
            false => self.check_tree("the compiler's libraries", &prefix.join("lib")),
        }
    }

    /// An ACL that lets anyone write shows in the group's bits.
    fn flaw(&self, metadata: &Metadata) -> Option<String> {
        if metadata.uid() != self.owner {
            return Some(format!("belongs to user {}", metadata.uid()));
        }
        let is_open = !metadata.is_symlink() && metadata.mode() & 0o022 != 0;
        is_open.then(|| format!("has mode {:o}", metadata.mode() & 0o7777))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{symlink, PermissionsExt};

    const RUSTC: &str = "/usr/bin/rustc";

    /// What is said of a toolchain in `/opt` once `change` has had the root.
    fn verdict(other_owner: bool, change: impl Fn(&Path)) -> String {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        for dir in [
            "", "usr", "usr/bin", "opt", "opt/bin", "opt/lib", "opt/more",
        ] {
            fs::create_dir_all(root.join(dir)).unwrap();
            chmod(&root.join(dir), 0o755);
        }
        for file in ["opt/bin/rustc", "opt/lib/driver.so", "opt/more/x"] {
            fs::write(root.join(file), "").unwrap();
            chmod(&root.join(file), 0o755);
        }
        symlink("/opt/bin/rustc", root.join("usr/bin/rustc")).unwrap();
        symlink("../more", root.join("opt/lib/more")).unwrap();
        change(root);

        let owner = root.metadata().unwrap().uid() + u32::from(other_owner);
        let trust = Trust {
            host: &Host::new(root),
            owner,
        };
        let result = trust
            .check_rustc(RUSTC.as_ref())
            .and_then(|()| trust.check_tree("the cache", "/usr/no/cache".as_ref()));
        result.map_or_else(|refusal| refusal.to_string(), |()| "trusted".into())
    }

    fn chmod(path: &Path, mode: u32) {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn only_what_no_other_user_can_change_is_trusted() {
        assert_eq!(verdict(false, |_| ()), "trusted");
        assert!(verdict(true, |_| ()).contains("/opt/bin/rustc belongs to user"));
        for (path, mode) in [
            ("usr/bin", 0o775),
            ("opt", 0o1777),
            ("opt/bin/rustc", 0o757),
            ("opt/lib/driver.so", 0o664),
            ("opt/more/x", 0o666),
        ] {
            let said = verdict(false, |root| chmod(&root.join(path), mode));
            assert!(
                said.contains(&format!("/{path} has mode {mode:o}")),
                "{said}"
            );
        }
    }

    #[test]
    fn rustups_proxy_is_not_trusted() {
        let link = |root: &Path| {
            fs::hard_link(root.join("opt/bin/rustc"), root.join("opt/bin/rustup")).unwrap()
        };
        assert!(verdict(false, link).contains("rustup which rustc"));
    }
}
