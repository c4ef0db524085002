// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The file system that is being looked at. Every path in this crate is one on that host.

use crate::Diagnostic;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

/// As in the kernel.
const MAX_LINKS: usize = 40;
/// `/proc/kallsyms` is the longest text that anyone wants.
const MAX_TEXT_BYTES: u64 = 128 << 20;
const SECURE_BOOT: &str =
    "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";

/// A machine, or a tree of files laid out like one. Nothing outside the tree is read.
pub struct Host {
    root: PathBuf,
    /// How often a path could not be read, other than by being absent.
    failed_reads: AtomicUsize,
}

impl Host {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            failed_reads: AtomicUsize::new(0),
        }
    }

    /// The result of `look`, unless it met a path that it could not read. Many methods here take
    /// such a path for an absent one, and a conclusion from that absence would be unfounded.
    pub fn checked<T>(&self, look: impl FnOnce() -> T) -> Option<T> {
        let before = self.failed_reads.load(Ordering::Relaxed);
        let result = look();
        (self.failed_reads.load(Ordering::Relaxed) == before).then_some(result)
    }

    fn counted<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                self.failed_reads.fetch_add(1, Ordering::Relaxed);
            }
        })
    }

    /// `path` with no link in it. An absolute link, or `..`, leads no higher than the host's root.
    pub fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.counted(self.trace(path.as_ref(), |_, _| ()))
    }

    /// The same, showing `visit` each directory, link and file on the way.
    pub fn trace(
        &self,
        path: &Path,
        mut visit: impl FnMut(&Path, &fs::Metadata),
    ) -> io::Result<PathBuf> {
        let parts = |path: &Path| -> Vec<OsString> {
            let parts = path.components().filter(|part| *part != Component::CurDir);
            parts.rev().map(|part| part.as_os_str().into()).collect()
        };
        let (mut done, mut pending, mut links) = (PathBuf::from("/"), parts(path), 0);
        while let Some(part) = pending.pop() {
            if part == ".." {
                done.pop();
                continue;
            }
            done.push(part);
            let local = self.local(&done);
            // The root itself may be given by a link.
            let metadata = match done.parent() {
                Some(_) => local.symlink_metadata()?,
                None => local.metadata()?,
            };
            visit(&done, &metadata);
            if metadata.is_symlink() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(io::Error::other("its links form a loop"));
                }
                done.pop();
                pending.extend(parts(&local.read_link()?));
            }
        }
        Ok(done)
    }

    fn local(&self, resolved: &Path) -> PathBuf {
        self.root
            .join(resolved.strip_prefix("/").unwrap_or(resolved))
    }

    /// The tree under `dir`. Its files cost less to read, since `dir` is resolved only once.
    pub(crate) fn below(&self, dir: &Path) -> io::Result<Self> {
        Ok(Self::new(self.local(&self.resolve(dir)?)))
    }

    pub fn metadata(&self, path: impl AsRef<Path>) -> io::Result<fs::Metadata> {
        self.local(&self.resolve(path)?).metadata()
    }

    pub fn is_file(&self, path: impl AsRef<Path>) -> bool {
        self.metadata(path).is_ok_and(|it| it.is_file())
    }

    pub fn is_dir(&self, path: impl AsRef<Path>) -> bool {
        self.metadata(path).is_ok_and(|it| it.is_dir())
    }

    /// What the link at `path` says, whether or not that exists.
    pub fn link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = path.as_ref();
        let dir = self.resolve(path.parent().unwrap_or(path))?;
        self.local(&dir).join(file_name(path)).read_link()
    }

    /// Refuses a pipe or a device, which might never end.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let local = self.local(&self.resolve(path)?);
        self.counted(match local.metadata()?.is_file() {
            true => File::open(local),
            false => Err(io::Error::other("not a regular file")),
        })
    }

    pub fn text(&self, path: impl AsRef<Path>) -> io::Result<String> {
        let bytes = self.counted(read_at_most(self.open(path)?, MAX_TEXT_BYTES))?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
    }

    /// The first `len` bytes of a file, or all of a shorter one.
    pub(crate) fn start_of(&self, path: impl AsRef<Path>, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path)?.take(len).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The entries of `dir`, in order.
    pub fn list(&self, dir: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
        let entries = self.counted(self.local(&self.resolve(&dir)?).read_dir())?;
        let paths = entries.map(|entry| Ok(dir.as_ref().join(entry?.file_name())));
        let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths)
    }

    /// The same, or none if it cannot be read.
    pub fn entries(&self, dir: impl AsRef<Path>) -> Vec<PathBuf> {
        self.list(dir).unwrap_or_default()
    }

    /// All under `dir` but the directories. No link below `dir` is followed.
    pub fn files_under(&self, dir: &Path) -> Vec<PathBuf> {
        let Ok(top) = self.resolve(dir).map(|dir| self.local(&dir)) else {
            return Vec::new();
        };
        let entries = walkdir::WalkDir::new(&top).min_depth(1).sort_by_file_name();
        let files = entries
            .into_iter()
            .flat_map(|entry| self.counted(entry.map_err(Into::into)))
            .filter(|entry| !entry.file_type().is_dir());
        files
            .filter_map(|entry| Some(dir.join(entry.path().strip_prefix(&top).ok()?)))
            .collect()
    }

    pub fn has_secure_boot(&self) -> bool {
        self.text(SECURE_BOOT).is_ok_and(|it| it.ends_with('\u{1}'))
    }

    /// The release of the running kernel.
    pub fn running_kernel(&self) -> Result<String, Diagnostic> {
        let path = Path::new("/proc/sys/kernel/osrelease");
        let release = self.text(path).map_err(Diagnostic::io("read", path))?;
        Ok(release.trim_end().into())
    }
}

pub(crate) fn read_at_most(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, mebibytes) = (Vec::new(), limit >> 20);
    if reader.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!(
            "it is longer than {mebibytes} MiB"
        )));
    }
    Ok(bytes)
}

/// The last part of `path`, as text.
pub fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
