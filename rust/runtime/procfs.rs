// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Read-only files in `/proc`, of any length, that show each reader its own records.

use super::chosen::{Arc, Box};
use super::errno::Errno;
use super::process::{PidNamespace, Process, Uid};
use crate::bindings::{self, proc_dir_entry, rs_proc_file, rs_reader, seq_file};
use core::ffi::CStr;
use core::fmt;
use core::ptr::{self, NonNull};

/// The user who opened a file, and the PID namespace of the task that reads it.
pub(crate) struct Reader(pub(crate) rs_reader);

impl Reader {
    /// Root sees every user's records. A reader in a container sees only those of its own PID
    /// namespace, unless it has `CAP_SYS_ADMIN` on the host.
    pub(crate) fn may_see(&self, owner: &Process) -> bool {
        let pid_namespace = PidNamespace::new(self.0.pid_namespace);
        let is_in_view = [PidNamespace::INITIAL, owner.pid_namespace].contains(&pid_namespace)
            || self.0.has_host_sys_admin;
        is_in_view && [Uid(0), owner.uid].contains(&Uid(self.0.euid))
    }
}

/// The content of a file: records at rising positions, with gaps allowed.
///
/// No lock is held from one call to the next, so a slow reader delays nobody.
pub(crate) trait Records: Send + Sync + 'static {
    /// The first position, at or after `from`, that may have a record for `reader`.
    fn seek(&self, from: usize, reader: &Reader) -> Option<usize>;

    /// Writes the record at `position`, if there is still one that `reader` may see.
    fn show(&self, position: usize, reader: &Reader, out: &mut dyn fmt::Write) -> fmt::Result;
}

/// # Invariants
///
/// The entry is in `/proc`, and nothing else removes it.
struct Entry(NonNull<proc_dir_entry>);

// SAFETY: Any task may remove an entry.
unsafe impl Send for Entry {}
// SAFETY: A shared reference only lets an entry be a parent, and procfs locks for that itself.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the entry is still in `/proc`.
        unsafe { bindings::rs_proc_remove(self.0.as_ptr()) };
    }
}

/// `/proc/driver/rs_peermem`, which stays until it and all of its files are dropped.
pub(crate) struct ProcDir(Arc<Entry>);

impl ProcDir {
    pub(crate) fn new() -> Result<Self, Errno> {
        // SAFETY: The path is a C string.
        let entry = unsafe { bindings::rs_proc_mkdir(c"driver/rs_peermem".as_ptr()) };
        Arc::new(Entry(NonNull::new(entry).ok_or(Errno::ENOMEM)?)).map(Self)
    }
}

/// What an entry's data points to. The C side knows only the first field.
#[repr(C)]
struct Data<T> {
    operations: rs_proc_file,
    records: T,
}

/// A file that all may read.
///
/// # Invariants
///
/// The entry's data is `_data`, and its parent is `_dir`. The entry is dropped before both, and
/// removing it waits for the reads that are running.
pub(crate) struct ProcFile<T> {
    _entry: Entry,
    _data: Box<Data<T>>,
    _dir: Arc<Entry>,
}

impl<T: Records> ProcFile<T> {
    pub(crate) fn new(dir: &ProcDir, name: &CStr, records: T) -> Result<Self, Errno> {
        let operations = rs_proc_file {
            seek: Some(Self::seek),
            show: Some(Self::show),
        };
        let data = Box::new(Data {
            operations,
            records,
        })?;
        let (parent, raw) = (dir.0 .0.as_ptr(), ptr::from_ref::<Data<T>>(&data).cast());
        // SAFETY: `name` is a C string. By the type invariant, `data` and the parent outlive the
        // entry.
        let entry = unsafe { bindings::rs_proc_create(name.as_ptr(), parent, raw) };
        Ok(Self {
            _entry: Entry(NonNull::new(entry).ok_or(Errno::ENOMEM)?),
            _data: data,
            _dir: dir.0.clone(),
        })
    }

    /// # Safety
    ///
    /// `file` must point to a live `Data<T>`, and `reader` must be valid.
    unsafe extern "C" fn seek(
        file: *const rs_proc_file,
        reader: *const rs_reader,
        from: i64,
    ) -> i64 {
        // SAFETY: Both pointers are valid by the precondition.
        let (data, reader) = unsafe { (&*file.cast::<Data<T>>(), Reader(*reader)) };
        let found = data.records.seek(from as usize, &reader);
        found.map_or(-1, |position| position as i64)
    }

    /// # Safety
    ///
    /// As for [`Self::seek`], and `out` must be a `seq_file` whose `show` is running.
    unsafe extern "C" fn show(
        file: *const rs_proc_file,
        reader: *const rs_reader,
        position: i64,
        out: *mut seq_file,
    ) {
        // SAFETY: Both pointers are valid by the precondition.
        let (data, reader) = unsafe { (&*file.cast::<Data<T>>(), Reader(*reader)) };
        // When the buffer overflows, `seq_read` notices and calls again with a larger one.
        let _ = data
            .records
            .show(position as usize, &reader, &mut Output(out));
    }
}

/// # Invariants
///
/// The file's `show` operation is running.
struct Output(*mut seq_file);

impl fmt::Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: By the type invariant the file takes output, and `text` has that many bytes.
        let status =
            unsafe { bindings::rs_seq_write(self.0, text.as_ptr().cast(), text.len() as u64) };
        Errno::check(status).map_err(|_| fmt::Error)
    }
}
