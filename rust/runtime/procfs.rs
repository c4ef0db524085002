// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Read-only files in `/proc`, of any length, that show each reader its own records.

use super::{Box, Errno, Lock, Shared, Uid};
use crate::bindings::{self, loff_t, proc_dir_entry, seq_file};
use core::ffi::{c_int, c_void, CStr};
use core::fmt;
use core::ptr::{self, NonNull};

/// The content of a file: records at rising positions, with gaps allowed.
///
/// No lock is held from one call to the next, so a slow reader delays nobody.
pub(crate) trait Records: Send + Sync {
    /// The first position, at or after `from`, of a record that `reader` may see.
    fn seek(&self, from: usize, reader: Uid) -> Option<usize>;

    /// Writes the record at `position`, if there is still one that `reader` may see.
    fn show(&self, position: usize, reader: Uid, out: &mut dyn fmt::Write) -> fmt::Result;
}

/// # Invariants
///
/// The entry is in `/proc`, and nothing else removes it.
struct Entry(NonNull<proc_dir_entry>);

// SAFETY: Any task may remove an entry.
unsafe impl Send for Entry {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Entry {}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the entry is still there. This waits for running reads,
        // and allows no more.
        unsafe { bindings::proc_remove(self.0.as_ptr()) };
    }
}

/// A directory, which stays until it and all of its files are dropped.
#[derive(Clone)]
pub(crate) struct ProcDir(Shared<Entry>);

impl ProcDir {
    /// `path` is relative to `/proc`.
    pub(crate) fn new(path: &CStr) -> Result<Self, Errno> {
        // SAFETY: `path` is a C string.
        let entry = unsafe { bindings::proc_mkdir(path.as_ptr(), ptr::null_mut()) };
        Shared::new(
            Entry(NonNull::new(entry).ok_or(Errno::ENOMEM)?),
            Lock::ProcDir,
        )
        .map(Self)
    }
}

/// A file that all may read.
///
/// # Invariants
///
/// The entry's data points into `_records`, and its parent is `_dir`. It is dropped before both.
pub(crate) struct ProcFile<T> {
    _entry: Entry,
    _records: Box<T>,
    _dir: ProcDir,
}

impl<T: Records> ProcFile<T> {
    const OPERATIONS: &'static bindings::seq_operations = &bindings::seq_operations {
        start: Some(Self::start),
        next: Some(Self::next),
        show: Some(Self::show),
        stop: Some(Self::stop),
    };

    pub(crate) fn new(dir: &ProcDir, name: &CStr, records: T) -> Result<Self, Errno> {
        let records = Box::new(records)?;
        let data = ptr::from_ref::<T>(&records).cast_mut().cast();
        let parent = dir.0.lock().0.as_ptr();
        // SAFETY: `name` is a C string, and the operations are static. They take `data` for a
        // `&T`. The box and the parent outlive the entry.
        let entry =
            unsafe { bindings::rs_proc_create_seq(name.as_ptr(), parent, Self::OPERATIONS, data) };
        Ok(Self {
            _entry: Entry(NonNull::new(entry).ok_or(Errno::ENOMEM)?),
            _records: records,
            _dir: dir.clone(),
        })
    }

    /// The records behind `file`, and the user who opened it. Going by the opener keeps a user
    /// from having a setuid program do the reading.
    ///
    /// # Safety
    ///
    /// `file` must be the argument of one of [`Self::OPERATIONS`] that runs throughout `'a`.
    unsafe fn open_file<'a>(file: *mut seq_file) -> (&'a T, Uid) {
        // SAFETY: The file is open. Its data is a `T` by the type invariant, and is not dropped
        // before running operations have ended.
        unsafe {
            let records = &*bindings::rs_seq_data(file).cast::<T>();
            (records, Uid(bindings::rs_seq_opener_euid(file)))
        }
    }

    /// Returns the cursor for [`Self::show`]: the position plus one, as null means the end.
    unsafe extern "C" fn start(file: *mut seq_file, position: *mut loff_t) -> *mut c_void {
        // SAFETY: The kernel calls this operation with its file and its position.
        let ((records, reader), from) = unsafe { (Self::open_file(file), position.read()) };
        let Some(found) = records.seek(from as usize, reader) else {
            return ptr::null_mut();
        };
        // SAFETY: The position is also there to be written.
        unsafe { position.write(found as loff_t) };
        found.saturating_add(1) as *mut c_void
    }

    unsafe extern "C" fn next(
        file: *mut seq_file,
        cursor: *mut c_void,
        position: *mut loff_t,
    ) -> *mut c_void {
        // SAFETY: The kernel calls this operation with the same file and position as `start`.
        unsafe {
            position.write(cursor as loff_t);
            Self::start(file, position)
        }
    }

    unsafe extern "C" fn show(file: *mut seq_file, cursor: *mut c_void) -> c_int {
        // SAFETY: The kernel calls this operation with its file.
        let (records, reader) = unsafe { Self::open_file(file) };
        // When the buffer overflows, the kernel notices and calls again with a larger one.
        let _ = records.show((cursor as usize).wrapping_sub(1), reader, &mut Output(file));
        0
    }

    extern "C" fn stop(_file: *mut seq_file, _cursor: *mut c_void) {}
}

/// # Invariants
///
/// The file's `show` operation is running.
struct Output(*mut seq_file);

impl fmt::Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: By the type invariant the file takes output, and `text` has that many bytes.
        match unsafe { bindings::seq_write(self.0, text.as_ptr().cast(), text.len()) } {
            0 => Ok(()),
            _ => Err(fmt::Error),
        }
    }
}
